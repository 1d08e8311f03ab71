"""A PyTorch DataLoader whose workers assemble batches in a pool, where the trainer reads them."""

import sys

import pinpool

try:
    import torch
    from torch.utils.data import DataLoader
except ModuleNotFoundError:
    print("This example needs PyTorch: pip install torch")
    sys.exit(0)


class Images:
    def __len__(self) -> int:
        return 256

    def __getitem__(self, number: int) -> tuple[torch.Tensor, int]:
        return torch.full((3, 128, 128), number, dtype=torch.bfloat16), number


def main() -> None:
    with pinpool.Pool.create() as pool:
        loader = DataLoader(
            Images(), batch_size=16, shuffle=True, num_workers=2, collate_fn=pinpool.Collate(pool)
        )
        for epoch in range(2):
            for images, labels in loader:
                assert images in pool and labels in pool
                assert torch.equal(images.amax(dim=(1, 2, 3)).long(), labels)
            print(f"epoch {epoch}: {len(loader)} batches of {images.dtype} arrived without a copy")


if __name__ == "__main__":
    main()
