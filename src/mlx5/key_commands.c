/* The commands for mkeys, and for the PSVs of their signatures. */
#include "mlx5/command.h"
#include "mlx5/umr.h"

#define MKC_AT 0x10

enum {
	IN_INPUT_MKEY_INDEX = FIELD(0x48, 24),
	IN_TRANSLATIONS_OCTWORD_ACTUAL_SIZE = FIELD(0x300, 32),
	IN_MKEY_UMEM_ID = FIELD(0x320, 32),
	IN_MKEY_UMEM_OFFSET = FIELD(0x340, 64),
};
enum access_mode { OF_PHYSICAL, OF_PAGES, OF_LIST, OF_EQUAL_ENTRIES };

static struct fw_mkey *mkey_in(struct fw_object *object)
{
	return container_of(object, struct fw_mkey, object);
}

static int end_mkey(struct fw_object *object)
{
	struct fw_mkey *mkey = mkey_in(object);
	struct hca *hca = object->firmware->hca;

	key_lock(hca);
	list_remove(&mkey->node);
	mkey->takes_umr = false;
	key_unlock(hca);
	if (object->firmware->guest)
		return guest_key_fini(object->firmware->guest, &mkey->mkey);
	return mkey_fini(&mkey->mkey) ?: mkey->memory.record ? mr_fini(&mkey->memory) : 0;
}

/* A key's low byte is the program's to choose, so one of pages is a list of one region. */
static int read_pages(struct command *command, struct fw_mkey *mkey, struct layout_entry *entry,
		      struct mkey_change *change)
{
	uint64_t address = FIND_MEMORY(command, command->in, IN_MKEY_UMEM_ID,
				       field_get64(command->in, IN_MKEY_UMEM_OFFSET), mkey->length);
	int ret = address ? mr_init(&mkey->memory, mkey->mkey.mr.pd, address, mkey->length, address,
				    mkey->access & WRITING_ACCESS ? IBV_ACCESS_LOCAL_WRITE : 0)
			  : refuse_as(-ENOENT);

	if (ret)
		return ret;
	mkey->memory.object.is_hidden = true;
	*entry = (struct layout_entry){ mkey->length, address, mkey->memory.key };
	change->entries = entry;
	change->count = 1;
	return 0;
}

/* Each of the command's entries has two pages. */
static int list_pages(const struct command *command, uint32_t count, struct mkey_change *change)
{
	change->pages = command->in + IN_LIST_AT;
	change->count = 2 * count;
	return umr_read_page_size(command->in + MKC_AT, change) ? 0 : refuse_as(-EINVAL);
}

static int fill(struct command *command, struct fw_mkey *mkey, uint32_t count)
{
	const uint8_t *mkc = command->in + MKC_AT;
	struct layout_entry *entries = calloc(count + 1, sizeof(*entries));
	struct mkey_change change = { mkey->mkey.mr.key >> KEY_TAG_BITS << KEY_TAG_BITS |
					      field_get(mkc, MKC_MKEY_7_0),
				      mkey->access, mkey->iova, mkey->length,
				      field_get(mkc, MKC_FREE) };
	int ret = 0;

	if (!entries)
		return refuse_memory("a key's layout");
	change.outlasts_peers = command->firmware->guest && !field_get(mkc, MKC_EN_RINVAL);
	if (mkey->mkey.layout->kind != LAYOUT_RANGES)
		ret = count ? list_pages(command, count, &change) : 0;
	else if (field_get(mkc, MKC_ACCESS_MODE_1_0) == OF_PAGES)
		ret = read_pages(command, mkey, entries, &change);
	else if (!umr_read_layout(mkey, command->in + IN_LIST_AT, count, entries, &change))
		ret = refuse_as(-EINVAL);
	if (!ret) {
		scoped_mutex(&command->firmware->hca->key_mutex);
		ret = mkey_change(&mkey->mkey, &change);
		mkey->takes_umr = field_get(mkc, MKC_UMR_EN);
	}
	free(entries);
	return ret;
}

static int make_key(const struct command *command, struct fw_mkey *mkey, struct pd *pd)
{
	const uint8_t *mkc = command->in + MKC_AT;
	enum access_mode mode = field_get(mkc, MKC_ACCESS_MODE_1_0);
	uint32_t room = field_get(mkc, MKC_TRANSLATIONS_OCTWORD_SIZE);
	struct fw_guest *guest = command->firmware->guest;

	if (!guest && mode == OF_PHYSICAL)
		return bad_field(mkc, MKC_ACCESS_MODE_1_0,
				 "and a program has no physical addresses");
	if (mode == OF_PHYSICAL)
		return guest_key_init(guest, &mkey->mkey, pd, 0);
	if (guest && mode != OF_PAGES)
		return bad_field(mkc, MKC_ACCESS_MODE_1_0, "and a guest has no indirect keys");
	if (field_get(mkc, MKC_LENGTH64))
		return bad_field(mkc, MKC_LENGTH64, "which is only for physical addresses");
	return guest ? guest_key_init(guest, &mkey->mkey, pd,
				      2 * (uint32_t)min_u64(room ?: 1, MAX_KEY_PAGES))
		     : mkey_init(&mkey->mkey, pd, mode == OF_PAGES ? 1 : room);
}

static int create_mkey(struct command *command)
{
	struct fw_mkey *mkey = mkey_in(command->object);
	const uint8_t *in = command->in, *mkc = in + MKC_AT;
	enum access_mode mode = field_get(mkc, MKC_ACCESS_MODE_1_0);
	uint32_t count = mode == (command->firmware->guest ? OF_PHYSICAL : OF_PAGES)
				 ? 0
				 : field_get(in, IN_TRANSLATIONS_OCTWORD_ACTUAL_SIZE);
	struct fw_object *pd = FIND(command, FW_PD, mkc, MKC_PD);

	if (!pd)
		return refuse_as(-ENOENT);
	if (count > (command->in_length - IN_LIST_AT) / SEGMENT_BYTES)
		return refuse_field(-EMSGSIZE, in, IN_TRANSLATIONS_OCTWORD_ACTUAL_SIZE,
				    "and the command ends after %zu entries",
				    (command->in_length - IN_LIST_AT) / SEGMENT_BYTES);

	int ret = check_zero(mkc, MKC_ACCESS_MODE_4_2) ?: check_zero(in, IN_INPUT_MKEY_INDEX) ?: make_key(command, mkey, fw_pd(pd));

	if (ret)
		return ret;
	list_init(&mkey->node);
	mkey->object.core = &mkey->mkey.mr.object;
	mkey->object.number = mkey->mkey.mr.key >> KEY_TAG_BITS;
	mkey->object.end = end_mkey;
	mkey->takes_signature = field_get(mkc, MKC_BSF_EN) && !command->firmware->guest;
	mkey->entity_bytes =
		mode == OF_EQUAL_ENTRIES ? 1U << field_get(mkc, MKC_LOG_ENTITY_SIZE) % 32 : 0;
	mkey->access = umr_read_access(mkc);
	mkey->iova = field_get(mkc, MKC_LENGTH64) ? 0 : field_get64(mkc, MKC_START_ADDR);
	mkey->length = field_get(mkc, MKC_LENGTH64) ? UINT64_MAX : field_get64(mkc, MKC_LEN);
	return fill(command, mkey, count);
}

static int query_mkey(struct command *command)
{
	const struct fw_mkey *mkey = mkey_in(command->object);
	uint64_t state = load_acquire(&mkey->mkey.mr.record->state);
	uint8_t *mkc = command->out + MKC_AT;

	scoped_mutex(&command->firmware->hca->key_mutex);
	field_put(mkc, MKC_FREE, !key_is_open(state));
	field_put(mkc, MKC_MKEY_7_0, state);
	field_put(mkc, MKC_UMR_EN, mkey->takes_umr);
	field_put(mkc, MKC_LW, !!(mkey->access & IBV_ACCESS_LOCAL_WRITE));
	field_put(mkc, MKC_RR, !!(mkey->access & IBV_ACCESS_REMOTE_READ));
	field_put(mkc, MKC_RW, !!(mkey->access & IBV_ACCESS_REMOTE_WRITE));
	field_put(mkc, MKC_A, !!(mkey->access & IBV_ACCESS_REMOTE_ATOMIC));
	field_put(mkc, MKC_START_ADDR, mkey->iova);
	field_put(mkc, MKC_LEN, mkey->length);
	return 0;
}

static int create_psv(struct command *command)
{
	enum {
		IN_NUM_PSV = FIELD(0x40, 4),
		IN_PD = FIELD(0x48, 24),
		OUT_PSV0_INDEX = FIELD(0x88, 24)
	};
	struct fw_object *pd = FIND(command, FW_PD, command->in, IN_PD);

	if (!pd)
		return refuse_as(-ENOENT);
	if (field_get(command->in, IN_NUM_PSV) != 1)
		return bad_field(command->in, IN_NUM_PSV, "and each command makes one");
	field_put(command->out, OUT_PSV0_INDEX, command->object->number);
	return 0;
}

const struct command_entry key_commands[] = {
	{ 0x200, "CREATE_MKEY", create_mkey, IN_LIST_AT, COMMAND_CREATE, FW_MKEY,
	  sizeof(struct fw_mkey) },
	{ 0x201, "QUERY_MKEY", query_mkey, 0, COMMAND_QUERY, FW_MKEY },
	{ 0x600, "CREATE_PSV", create_psv, 0, COMMAND_CREATE, FW_PSV, sizeof(struct fw_object) },
	{ 0 },
};
