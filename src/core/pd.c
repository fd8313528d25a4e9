#include "core/pd.h"

#include <errno.h>
#include <stdlib.h>

static uint32_t last_handle;

int pd_create(struct context *context, struct pd **result)
{
	struct pd *pd = calloc(1, sizeof(*pd));
	int ret = pd ? object_init(&pd->object, context, RESOURCE_PD) : -ENOMEM;

	if (ret) {
		free(pd);
		return ret;
	}
	pd->ibv = (struct ibv_pd){ .context = &context->verbs.context, .handle = ++last_handle };
	*result = pd;
	return 0;
}

int pd_destroy(struct pd *pd)
{
	int ret = object_check_unused(&pd->object);

	if (ret)
		return ret;
	/* Objects of a child may still use an inherited domain. */
	if (object_is_inherited(&pd->object))
		return 0;
	object_fini(&pd->object);
	free(pd);
	return 0;
}
