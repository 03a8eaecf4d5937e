"""The ways to do each job without sild_kernels, shared by the ops and the layers."""
