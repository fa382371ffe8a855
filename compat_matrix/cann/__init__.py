"""The real torch-npu wheel, over a mock of Ascend's CANN runtime."""
