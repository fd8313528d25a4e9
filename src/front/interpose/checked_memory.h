/* With --check, the program's own calls that give memory back. Its libraries' are left alone. */
#pragma once

void checked_memory_start(void);
