#include "abi/counters.h"

#define COUNTER_NAME(id, name) name,

const char *counter_name(enum counter counter)
{
	static const char *const names[COUNTERS] = { COUNTER_LIST(COUNTER_NAME) };

	return names[counter];
}
