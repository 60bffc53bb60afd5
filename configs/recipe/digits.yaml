# @package _global_
# Steps this small gain little from more threads, and on a busy machine those spin at every
# operator while they wait for one that has lost its core.
threads: 1
