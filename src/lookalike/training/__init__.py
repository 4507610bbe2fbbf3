"""How any method is trained: plain values and Lightning callbacks. Nothing here imports a method."""
