#include "mlx5/command.h"

#include "hca/qpn.h"
#include "mlx5/queues.h"

#include <ctype.h>

struct field_text {
	char text[64];
};

static struct field_text field_text(const char *name)
{
	struct field_text field = { "" };
	bool has_dot = false;

	for (size_t i = 0; name[i] && i + 1 < sizeof(field.text); i++) {
		field.text[i] =
			(char)(name[i] == '_' && !has_dot ? '.' : tolower((unsigned char)name[i]));
		has_dot |= name[i] == '_';
	}
	return field;
}

void command_explain_field(const char *name, uint64_t value)
{
	explain("%s is %#" PRIx64 ", %s", field_text(name).text, value, explain_reason());
}

void *command_find(const struct command *command, enum fw_kind kind, const char *name,
		   uint32_t number)
{
	struct fw_object *object = NULL;

	if (kind == FW_RQ || kind == FW_SQ) {
		struct fw_qp *qp = fw_qp_of(qpn_find_own(command->firmware->hca, number));

		object = qp && qp->object.kind == kind ? &qp->object : NULL;
	} else {
		object = fw_at(command->firmware, kind, number);
	}
	/* A hairpin's two ends may be on two devices. */
	if (object && (object->context == command->context || kind == FW_SQ))
		return object;
	explain("which is no %s of this context", fw_kind_name(kind));
	command_explain_field(name, number);
	return NULL;
}

uint64_t command_find_memory(const struct command *command, struct fw_umem *umem, const char *name,
			     uint64_t offset, uint64_t length)
{
	if (!umem)
		return 0;
	if (offset > umem->length || length > umem->length - offset) {
		explain("a umem of %" PRIu64 " bytes, which does not have %" PRIu64
			" at offset %" PRIu64,
			umem->length, length, offset);
		command_explain_field(name, umem->object.number);
		return 0;
	}
	fw_use(command->object, &umem->object);
	return umem->address + offset;
}

int command_read_wq(const struct command *command, const uint8_t *wq, struct wq_memory *memory)
{
	struct fw_object *pd = FIND(command, FW_PD, wq, WQ_PD);

	if (!pd)
		return refuse_as(-ENOENT);
	*memory = (struct wq_memory){ fw_pd(pd), .log_size = field_get(wq, WQ_LOG_WQ_SZ),
				      field_get(wq, WQ_LOG_WQ_STRIDE) };
	if (field_get(wq, WQ_WQ_TYPE) > WQ_IS_CYCLIC)
		return bad_field(wq, WQ_WQ_TYPE, "and the device has no striding queues");
	if (memory->log_size > MAX_LOG_RING)
		return bad_field(wq, WQ_LOG_WQ_SZ, "above the limit of %u", MAX_LOG_RING);
	if (memory->log_stride < log2_ceil(SEGMENT_BYTES) ||
	    memory->log_stride > log2_ceil(MAX_RECEIVE_WQE_BYTES))
		return bad_field(wq, WQ_LOG_WQ_STRIDE, "and a WQE has %u to %u bytes",
				 SEGMENT_BYTES, MAX_RECEIVE_WQE_BYTES);
	return (memory->wqes =
			FIND_MEMORY(command, wq, WQ_WQ_UMEM_ID, field_get64(wq, WQ_WQ_UMEM_OFFSET),
				    1ULL << (memory->log_size + memory->log_stride))) &&
			       (memory->doorbell_record = FIND_MEMORY(command, wq, WQ_DBR_UMEM_ID,
								      field_get64(wq, WQ_DBR_ADDR),
								      DOORBELL_RECORD_BYTES))
		       ? 0
		       : refuse_as(-ENOENT);
}
