"""Draws the figures of the manual's page on the spectral toolbox."""
import torch

from common import cli, outputs, plots
from spectral.tour import denoising, learned, roads


def main() -> None:
    parser = cli.Parser(__doc__)
    parser.add_root()
    args = outputs.parse(parser, resumes=False)
    torch.manual_seed(0)
    figure, table = denoising()
    for name, drawn in {'roads': roads(), 'denoising': figure,
                        'learned': learned(args.root, 2 if args.quick else 200)
                        }.items():
        plots.save(drawn, args.figures / f'{name}.png')
    outputs.show({'denoising': table}, args.publish, 'spectral.md')
    print(f'\nWrote the figures into {args.figures}')


if __name__ == '__main__':
    cli.run(main)
