"""Trains in GraphGym: python examples/graphgym/main.py --cfg <a YAML file>"""
from torch_geometric import seed_everything
from torch_geometric.graphgym.cmd_args import parse_args
from torch_geometric.graphgym.config import (
    cfg,
    load_cfg,
    set_out_dir,
    set_run_dir,
)
from torch_geometric.graphgym.logger import set_printing
from torch_geometric.graphgym.model_builder import create_model
from torch_geometric.graphgym.train import GraphGymDataModule, train
from torch_geometric.graphgym.utils.comp_budget import params_count

import torch_geometric_tgcn.graphgym  # noqa: F401  Registers the layers.

if __name__ == '__main__':
    args = parse_args()
    load_cfg(cfg, args)
    set_out_dir(cfg.out_dir, args.cfg_file)
    set_run_dir(cfg.out_dir)
    set_printing()
    seed_everything(cfg.seed)

    datamodule = GraphGymDataModule()
    model = create_model()
    cfg.params = params_count(model)
    train(model, datamodule)
