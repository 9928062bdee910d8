"""The store in Redis, which is reached through a stock `limits` storage."""
