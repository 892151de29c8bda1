"""Headless Chromium, driven through Playwright by the runner of a jail that holds nothing else."""
