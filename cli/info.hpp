#pragma once

#include "reports.hpp"

namespace pinpool::cli {

InfoReport gather_info();

}  // namespace pinpool::cli
