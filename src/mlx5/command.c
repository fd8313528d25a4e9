#include "mlx5/command.h"

#include "hca/qpn.h"
#include "mlx5/eqe.h"
#include "mlx5/queues.h"
#include "mlx5/umr.h"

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

static struct fw_object *find_mkey(struct hca *hca, uint32_t number)
{
	scoped_mutex(&hca->key_mutex);

	struct fw_mkey *mkey = umr_find_mkey(hca, number << KEY_TAG_BITS);

	return mkey ? &mkey->object : NULL;
}

/* A guest's have the numbers of queue pairs. */
static struct fw_object *find_srq(const struct command *command, uint32_t number)
{
	list_for_each(struct srq, srq, &command->context->objects[RESOURCE_SRQ], object.node) {
		struct fw_object *object = eqe_source(command->firmware, &srq->object);

		if (object && object->number == number)
			return object;
	}
	return NULL;
}

static struct fw_object *look_up(const struct command *command, enum fw_kind kind, uint32_t number)
{
	struct firmware *firmware = command->firmware;
	struct fw_object **place =
		firmware->guest ? guest_place(firmware->guest, kind, number) : NULL;

	if (place)
		return *place;
	if (kind == FW_QP || kind == FW_DCT || kind == FW_RQ || kind == FW_SQ) {
		struct fw_qp *qp = fw_qp_of(qpn_find_own(firmware->hca, number));

		return qp ? &qp->object : NULL;
	}
	if (kind == FW_MKEY)
		return find_mkey(firmware->hca, number);
	return kind == FW_SRQ && firmware->guest ? find_srq(command, number)
						 : fw_at(firmware, kind, number);
}

void *command_find(const struct command *command, enum fw_kind kind, const char *name,
		   uint32_t number)
{
	struct fw_object *object = look_up(command, kind, number);

	/* A hairpin's two ends may be on two devices. */
	if (object && object->kind == kind && object->number == number &&
	    (object->context == command->context || kind == FW_SQ))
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

uint64_t command_list_ring(const struct command *command, struct ring_fields fields,
			   uint64_t length)
{
	uint32_t log_size = LOG_GUEST_PAGE + field_get(fields.context, fields.log_page_size);

	if (log_size > MAX_LOG_GUEST_PAGE)
		return refuse(0, "log_page_size gives pages of 2^%u bytes, above 2^%u", log_size,
			      MAX_LOG_GUEST_PAGE);

	uint64_t offset = field_get64(fields.context, fields.page_offset) << (log_size - 6);
	uint64_t count = align_up(offset + length, 1ULL << log_size) >> log_size;

	if (count > (command->in_length - IN_LIST_AT) / sizeof(uint64_t))
		return refuse(0, "its queue takes %" PRIu64 " pages, and it lists %zu", count,
			      (command->in_length - IN_LIST_AT) / sizeof(uint64_t));

	uint64_t start =
		guest_list_ring(command->object, (struct page_list){ command->in + IN_LIST_AT,
								     (uint32_t)count, log_size });

	return start ? start + offset : 0;
}

struct pd *command_find_pd(const struct command *command, const char *name, uint32_t number)
{
	if (!number && command->firmware->guest)
		return &command->firmware->guest->pd;

	struct fw_object *pd = command_find(command, FW_PD, name, number);

	return pd ? fw_pd(pd) : NULL;
}

int command_read_wq(const struct command *command, const uint8_t *wq, struct wq_memory *memory)
{
	struct pd *pd = FIND_PD(command, wq, WQ_PD);

	if (!pd)
		return refuse_as(-ENOENT);
	*memory = (struct wq_memory){ pd, .log_size = field_get(wq, WQ_LOG_WQ_SZ),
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
			FIND_RING(command, wq, WQ_WQ_UMEM_ID, field_get64(wq, WQ_WQ_UMEM_OFFSET),
				  1ULL << (memory->log_size + memory->log_stride), wq,
				  WQ_LOG_WQ_PG_SZ, WQ_PAGE_OFFSET)) &&
			       (memory->doorbell_record =
					FIND_RECORD(command, wq, WQ_DBR_UMEM_ID, WQ_DBR_ADDR))
		       ? 0
		       : refuse_as(-ENOENT);
}
