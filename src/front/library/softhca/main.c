/* libsofthca.so, which takes the place of libibverbs' functions. */
#include "front/library/life.h"
#include "front/verbs/context.h"

const enum model process_model = MODEL_SOFTHCA;

__attribute__((constructor)) static void start(void)
{
	life_start(&verbs_front_end, NULL);
}
