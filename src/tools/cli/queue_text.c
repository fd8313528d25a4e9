#include "tools/cli/queue_text.h"

#include "tools/cli/inspect.h"

struct queue_text queue_text(const json_t *qp, const char *key)
{
	const json_t *queue = json_object_get(qp, key), *oldest = json_object_get(queue, "oldest");
	bool is_send = json_object_get(queue, "waiting");
	char waiting[40] = "", cq[32] = "", request[100] = "";
	struct queue_text words;

	if (number_at(queue, "waiting"))
		snprintf(waiting, sizeof(waiting), " (%lld waiting)", number_at(queue, "waiting"));
	if (json_is_integer(json_object_get(queue, "cq")))
		snprintf(cq, sizeof(cq), "  CQ %lld", number_at(queue, "cq"));
	if (json_object_get(oldest, "wqe"))
		snprintf(request, sizeof(request), "  oldest: %s in WQE %lld",
			 string_at(oldest, "opcode"), number_at(oldest, "wqe"));
	else if (json_is_object(oldest))
		snprintf(request, sizeof(request), "  oldest: %s with wr_id %s",
			 string_at(oldest, "opcode"), string_at(oldest, "wr_id"));
	snprintf(words.text, sizeof(words.text), "%s %lld%s%s%s", is_send ? "sends" : "receives",
		 number_at(queue, "depth"), waiting, cq, request);
	return words;
}

struct queue_text queue_text_of_cq(const json_t *cq)
{
	const char *armed = string_at(cq, "armed");
	struct queue_text words;

	snprintf(words.text, sizeof(words.text), "CQ %lld  holds %lld of %lld  %s",
		 number_at(cq, "cq"), number_at(cq, "depth"), number_at(cq, "cqe"),
		 !strcmp(armed, "yes")				    ? "armed"
		 : !strcmp(armed, "solicited")			    ? "armed for solicited"
		 : json_is_true(json_object_get(cq, "has_channel")) ? "not armed"
								    : "no channel");
	return words;
}
