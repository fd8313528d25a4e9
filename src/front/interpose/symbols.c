#include "front/interpose/symbols.h"

#include "front/export.h"
#include "util/os.h"

#include <dlfcn.h>
#include <link.h>

#define VERSION_HIDDEN 0x8000

EARLY static uint64_t dynamic_value(const ElfW(Dyn) * dynamic, int64_t tag)
{
	for (; dynamic->d_tag != DT_NULL; dynamic++)
		if (dynamic->d_tag == tag)
			return dynamic->d_un.d_val;
	return 0;
}

/* The loader relocates these entries in place, except where they are read-only. */
EARLY static const void *dynamic_table(const ElfW(Dyn) * dynamic, uint64_t base, int64_t tag)
{
	uint64_t address = dynamic_value(dynamic, tag);

	return (const void *)(address && address < base ? base + address : address);
}

EARLY bool symbols_are_same(const char *a, const char *b)
{
	while (*a && *a == *b)
		a++, b++;
	return *a == *b;
}

/* Takes the default version of a symbol if there is one, else any. */
EARLY static void *find_in(const struct link_map *object, const char *name)
{
	const uint32_t *hashes = dynamic_table(object->l_ld, object->l_addr, DT_GNU_HASH);
	const ElfW(Sym) *symbols = dynamic_table(object->l_ld, object->l_addr, DT_SYMTAB);
	const char *strings = dynamic_table(object->l_ld, object->l_addr, DT_STRTAB);
	const uint16_t *versions = dynamic_table(object->l_ld, object->l_addr, DT_VERSYM);
	uint32_t hash = 5381;
	void *found = NULL;

	if (!hashes || !hashes[0])
		return NULL;
	for (const char *c = name; *c; c++)
		hash = hash * 33 + (uint8_t)*c;

	/*
	 * Bucket count, first hashed symbol, Bloom filter size and shift; the filter; the buckets.
	 */
	const uint32_t *buckets = hashes + 4 + hashes[2] * (sizeof(ElfW(Addr)) / sizeof(*hashes));
	const uint32_t *chain = buckets + hashes[0];

	for (uint32_t i = buckets[hash % hashes[0]]; i && i >= hashes[1]; i++) {
		const ElfW(Sym) *symbol = &symbols[i];
		unsigned type = ELF64_ST_TYPE(symbol->st_info);

		if (symbol->st_shndx != SHN_UNDEF && (type == STT_FUNC || type == STT_OBJECT) &&
		    symbols_are_same(strings + symbol->st_name, name)) {
			found = (void *)(object->l_addr + symbol->st_value);
			if (!versions || !(versions[i] & VERSION_HIDDEN))
				break;
		}
		if (chain[i - hashes[1]] & 1)
			break;
	}
	return found;
}

EARLY static const struct link_map *own_object(void)
{
	const struct link_map *object = _r_debug.r_map;

	while (object && object->l_ld != _DYNAMIC)
		object = object->l_next;
	return object;
}

EARLY void *symbols_next(const char *name)
{
	const struct link_map *own = own_object();
	void *found = NULL;

	for (const struct link_map *object = own ? own->l_next : NULL; object && !found;
	     object = object->l_next)
		found = find_in(object, name);
	/* Loaded by dlopen and not preloaded, the library comes after libc. */
	for (const struct link_map *object = own ? own->l_prev : NULL; object && !found;
	     object = object->l_prev)
		found = find_in(object, name);
	return found;
}

void *symbols_of_libc(const char *name)
{
	const struct link_map *object = _r_debug.r_map;

	while (object && !find_in(object, "gnu_get_libc_version"))
		object = object->l_next;
	return object ? find_in(object, name) : NULL;
}

EARLY void *symbols_own(const char *name)
{
	const struct link_map *own = own_object();

	return own ? find_in(own, name) : NULL;
}

/* The program is the first object. */
static int measure_object(struct dl_phdr_info *object, UNUSED size_t size, void *data)
{
	struct range *range = data;

	for (const ElfW(Phdr) *segment = object->dlpi_phdr;
	     segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
		if (segment->p_type != PT_LOAD)
			continue;
		range->start = min_u64(range->start, object->dlpi_addr + segment->p_vaddr);
		range->end = object->dlpi_addr + segment->p_vaddr + segment->p_memsz;
	}
	return 1;
}

struct range symbols_program_range(void)
{
	struct range range = { UINT64_MAX };

	dl_iterate_phdr(measure_object, &range);
	return range;
}

struct patch_job {
	void *(*replacement)(const struct patch_job *job, const ElfW(Sym) * symbol,
			     const char *name);
	const char *mark;
	const struct symbol_patch *patches;
	size_t count;
	const struct link_map *first_new;
	const ElfW(Dyn) * dynamic;
	uint64_t base, read_only_start, read_only_end;
};

static void write_slot(const struct patch_job *job, uint64_t address, void *value)
{
	void *page = to_pointer(align_down(address, os_page_size()));
	bool read_only = address >= job->read_only_start && address < job->read_only_end;
	_Atomic(void *) *slot = to_pointer(address);

	if (load_relaxed(slot) == value ||
	    (read_only && mprotect(page, os_page_size(), READ_WRITE)))
		return;
	store_release(slot, value);
	if (read_only)
		mprotect(page, os_page_size(), PROT_READ);
}

static void patch_relocations(const struct patch_job *job, int64_t table_tag, int64_t size_tag)
{
	const ElfW(Rela) *relocations = dynamic_table(job->dynamic, job->base, table_tag);
	const ElfW(Sym) *symbols = dynamic_table(job->dynamic, job->base, DT_SYMTAB);
	const char *strings = dynamic_table(job->dynamic, job->base, DT_STRTAB);
	size_t count =
		relocations ? dynamic_value(job->dynamic, size_tag) / sizeof(*relocations) : 0;

	for (size_t i = 0; i < count; i++) {
		const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
		void *replacement =
			symbol->st_name && !relocations[i].r_addend
				? job->replacement(job, symbol, strings + symbol->st_name)
				: NULL;

		if (replacement)
			write_slot(job, job->base + relocations[i].r_offset, replacement);
	}
}

static bool is_wanted(const struct patch_job *job, const struct dl_phdr_info *object)
{
	const struct link_map *added = job->first_new;

	while (added && added->l_ld != job->dynamic)
		added = added->l_next;
	if (job->first_new)
		return added;
	if (!job->mark)
		return !*object->dlpi_name;
	return find_in(&(struct link_map){ .l_addr = job->base, .l_ld = (void *)job->dynamic },
		       job->mark);
}

static int patch_object(struct dl_phdr_info *object, UNUSED size_t size, void *data)
{
	struct patch_job job = *(const struct patch_job *)data;

	job.base = object->dlpi_addr;
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
		uint64_t start = job.base + segment->p_vaddr;

		if (segment->p_type == PT_DYNAMIC)
			job.dynamic = to_pointer(start);
		if (segment->p_type == PT_GNU_RELRO) {
			job.read_only_start = align_down(start, os_page_size());
			job.read_only_end = align_down(start + segment->p_memsz, os_page_size());
		}
	}
	if (job.dynamic && is_wanted(&job, object)) {
		patch_relocations(&job, DT_JMPREL, DT_PLTRELSZ);
		patch_relocations(&job, DT_RELA, DT_RELASZ);
	}
	return 0;
}

static void *listed(const struct patch_job *job, UNUSED const ElfW(Sym) * symbol, const char *name)
{
	for (size_t i = 0; i < job->count; i++)
		if (symbols_are_same(name, job->patches[i].name))
			return job->patches[i].replacement;
	return NULL;
}

void symbols_patch(const char *mark, const struct symbol_patch *patches, size_t count)
{
	dl_iterate_phdr(patch_object, &(struct patch_job){ listed, mark, patches, count });
}

bool symbols_is_beside(const void *address, const char *name)
{
	struct link_map *object;
	Dl_info info;

	return dladdr1(address, &info, (void **)&object, RTLD_DL_LINKMAP) && find_in(object, name);
}

static int read_load_count(struct dl_phdr_info *object, UNUSED size_t size, void *count)
{
	*(uint64_t *)count = object->dlpi_adds;
	return 1;
}

uint64_t symbols_count_loads(void)
{
	uint64_t count = 0;

	dl_iterate_phdr(read_load_count, &count);
	return count;
}

/* What the new objects define for each other stays, unless it is libibverbs that does. */
static void *exported(const struct patch_job *job, const ElfW(Sym) * symbol, const char *name)
{
	void *own = symbol->st_shndx == SHN_UNDEF ? symbols_own(name) : NULL;

	for (const struct link_map *added = job->first_new; own && added; added = added->l_next)
		if (find_in(added, name) && !find_in(added, "ibv_get_sysfs_path"))
			return NULL;
	return own;
}

void symbols_interpose_on_latest(uint64_t count)
{
	const struct link_map *first = own_object();

	while (first->l_next)
		first = first->l_next;
	for (uint64_t i = 1; i < count && first->l_prev; i++)
		first = first->l_prev;
	if (count)
		dl_iterate_phdr(patch_object, &(struct patch_job){ exported, .first_new = first });
}
