"""The torch.cuda namespace, and the switches and generic APIs that lead to it."""
