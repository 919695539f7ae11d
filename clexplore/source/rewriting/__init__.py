"""Changes to a kernel's source that let it be sliced, timed, traced or watched."""
