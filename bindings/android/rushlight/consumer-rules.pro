# The native library finds these by name.
-keep class rushlight.Native { *; }
-keep class rushlight.RushlightException { *; }
