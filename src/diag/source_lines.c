#include "diag/source_lines.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>

/* clang-format off */
#define FUNCTIONS(X) \
	X(dwfl_begin) X(dwfl_end) X(dwfl_report_elf) X(dwfl_report_end) \
	X(dwfl_build_id_find_debuginfo) X(dwfl_module_addrname) \
	X(dwfl_module_getsrc) X(dwfl_module_addrdie) X(dwfl_lineinfo) X(dwarf_getscopes) \
	X(dwarf_getscopes_die) X(dwarf_tag) X(dwarf_diename) X(dwarf_attr) X(dwarf_formudata) \
	X(dwarf_getsrcfiles) X(dwarf_filesrc)
/* clang-format on */

#define DECLARE(name) _Atomic(__typeof__(&name)) name;
#define LOAD(name) dw.name = (__typeof__(&name))dlsym(library, #name);
#define IS_THERE(name) &&dw.name != NULL

static struct {
	FUNCTIONS(DECLARE)
	_Atomic bool is_loaded;
} dw;

struct place {
	const char *file;
	int line;
};

/* The file that is being read. */
struct object_file {
	const char *path;
	Dwfl *session;
	Dwfl_Module *module; /* or NULL */
};

void source_lines_start(void)
{
	void *library = dw.is_loaded ? NULL : dlopen("libdw.so.1", RTLD_LAZY | RTLD_LOCAL);

	if (!library)
		return;
	FUNCTIONS(LOAD)
	dw.is_loaded = true FUNCTIONS(IS_THERE);
}

static void close_object(struct object_file *object)
{
	if (object->session)
		dw.dwfl_end(object->session);
	object->session = NULL;
	object->module = NULL;
}

static void open_object(struct object_file *object, const char *path)
{
	static Dwfl_Callbacks callbacks;

	if (!dw.is_loaded || !strcmp(object->path, path))
		return;
	close_object(object);
	object->path = path;
	/* The standard way to find debugging files would also ask servers for them. */
	callbacks.find_debuginfo = dw.dwfl_build_id_find_debuginfo;
	if (!(object->session = dw.dwfl_begin(&callbacks)))
		return;
	object->module = dw.dwfl_report_elf(object->session, path, path, -1, 0, true);
	dw.dwfl_report_end(object->session, NULL, NULL);
}

/* Steps past a frame, and returns its file. Returns NULL at the end. */
static const char *read_frame(const struct stack_text *text, size_t *at, uint64_t *offset)
{
	const char *frame = text->text + *at;
	char *rest;

	if (*at >= sizeof(text->text))
		return NULL;
	*offset = strtoull(frame, &rest, 16);
	*at += strlen(frame) + 1;
	return *rest == ' ' ? rest + 1 : NULL;
}

/* A path that is too long keeps its end. */
static void copy_path(char *to, size_t size, const char *path)
{
	snprintf(to, size, "%s", path + strlen(path) - min_u64(strlen(path), size - 1));
}

static void add_frame(struct stack_record *record, const char *path, uint64_t offset,
		      const char *function, struct place place)
{
	if (record->count == MAX_FRAMES)
		return;

	struct frame_record *frame = &record->frames[record->count++];

	*frame = (struct frame_record){ .offset = offset, .line = (uint32_t)place.line };
	/* The compiler gives its copies of a function names such as f.isra.0. */
	if (function)
		snprintf(frame->function, sizeof(frame->function), "%.*s",
			 (int)strcspn(function, ".@"), function);
	copy_path(frame->file, sizeof(frame->file), place.file ? place.file : "");
	copy_path(frame->object, sizeof(frame->object), path);
}

void source_lines_split(const struct stack_text *text, struct stack_record *record)
{
	uint64_t offset;
	size_t at = 0;

	record->count = 0;
	for (const char *path; (path = read_frame(text, &at, &offset));)
		add_frame(record, path, offset, NULL, (struct place){ 0 });
}

static Dwarf_Word number_of(Dwarf_Die *scope, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value = 0;

	dw.dwarf_formudata(dw.dwarf_attr(scope, name, &attribute), &value);
	return value;
}

/* Many verbs are inline functions. Returns the place in the function that they are part of. */
static struct place add_inlined(struct stack_record *record, const struct object_file *object,
				Dwarf_Addr address, struct place place)
{
	Dwarf_Addr bias;
	Dwarf_Die *unit = dw.dwfl_module_addrdie(object->module, address, &bias), *innermost = NULL,
		  *scopes = NULL;
	Dwarf_Files *files;
	int count = unit && !dw.dwarf_getsrcfiles(unit, &files, NULL) &&
				    dw.dwarf_getscopes(unit, address - bias, &innermost) > 0
			    ? dw.dwarf_getscopes_die(innermost, &scopes)
			    : 0;

	for (int i = 0; i < count; i++) {
		if (dw.dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
			continue;
		add_frame(record, object->path, address, dw.dwarf_diename(&scopes[i]), place);
		place = (struct place){
			dw.dwarf_filesrc(files, number_of(&scopes[i], DW_AT_call_file), NULL, NULL),
			(int)number_of(&scopes[i], DW_AT_call_line)
		};
	}
	free(innermost);
	free(scopes);
	return place;
}

void source_lines_find(const struct stack_text *text, struct stack_record *record)
{
	SCOPED(close_object) struct object_file object = { "" };
	uint64_t offset;
	size_t at = 0;

	record->count = 0;
	for (const char *path; (path = read_frame(text, &at, &offset));) {
		open_object(&object, path);

		Dwfl_Module *module = object.module;
		Dwfl_Line *line = module ? dw.dwfl_module_getsrc(module, offset) : NULL;
		const char *function = module ? dw.dwfl_module_addrname(module, offset) : NULL;
		struct place place = { 0 };

		if (line &&
		    (place.file = dw.dwfl_lineinfo(line, NULL, &place.line, NULL, NULL, NULL)))
			place = add_inlined(record, &object, offset, place);
		add_frame(record, path, offset, function, place);
		if (function && !strcmp(function, "main"))
			break;
	}
}
