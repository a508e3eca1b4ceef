"""The small, frozen records that pass between processes and packages. None of them needs torch."""
