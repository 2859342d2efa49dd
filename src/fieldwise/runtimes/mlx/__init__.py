"""The models of mlx-lm, quantised or not, on Apple Silicon and wherever else MLX runs."""
