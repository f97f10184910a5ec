#include "textflag.h"

// A signal handler that returns at once, and its address.
TEXT nothing<>(SB), NOSPLIT|NOFRAME, $0-0
	RET

GLOBL ·doNothing(SB), RODATA, $8
DATA ·doNothing(SB)/8, $nothing<>(SB)
