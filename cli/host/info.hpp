#pragma once

#include "inspection/reports.hpp"

namespace pinpool::cli {

InfoReport gather_info();

}  // namespace pinpool::cli
