/* The offsets in restart.c's struct frame, for restart_x86_64.S. */
#pragma once

#define FRAME_RIP 0
#define FRAME_RSP 8
#define FRAME_DONE 16
#define FRAME_ARGUMENTS 24
