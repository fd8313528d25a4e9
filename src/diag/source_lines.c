#include "diag/source_lines.h"

#include "ipc/explain.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <unistd.h>

#define INDENT "softhca:     "

/* clang-format off */
#define FUNCTIONS(X) \
	X(dwfl_begin) X(dwfl_end) X(dwfl_linux_proc_report) X(dwfl_report_end) X(dwfl_addrmodule) \
	X(dwfl_linux_proc_find_elf) X(dwfl_build_id_find_debuginfo) X(dwfl_module_addrname) \
	X(dwfl_module_getsrc) X(dwfl_module_addrdie) X(dwfl_lineinfo) X(dwarf_getscopes) \
	X(dwarf_getscopes_die) X(dwarf_tag) X(dwarf_diename) X(dwarf_attr) X(dwarf_formudata) \
	X(dwarf_getsrcfiles) X(dwarf_filesrc)
/* clang-format on */

#define DECLARE(name) __typeof__(&name) name;
#define LOAD(name) &&(dw.name = (__typeof__(&name))dlsym(library, #name))

static struct {
	FUNCTIONS(DECLARE)
} dw;

struct place {
	const char *file;
	int line;
};

static Dwfl *open_process(void)
{
	static Dwfl_Callbacks callbacks;
	void *library = dlopen("libdw.so.1", RTLD_LAZY | RTLD_LOCAL);

	if (!(library FUNCTIONS(LOAD)))
		return NULL;

	/* The standard way to find debugging files would also ask servers for them. */
	callbacks =
		(Dwfl_Callbacks){ dw.dwfl_linux_proc_find_elf, dw.dwfl_build_id_find_debuginfo };

	Dwfl *process = dw.dwfl_begin(&callbacks);

	if (process) {
		dw.dwfl_linux_proc_report(process, getpid());
		dw.dwfl_report_end(process, NULL, NULL);
	}
	return process;
}

static void print_place(const char *function, struct place place)
{
	function = function ? function : "?";
	/* The compiler gives its copies of a function names such as f.isra.0. */
	print_line(INDENT "%.*s at %s:%d", (int)strcspn(function, ".@"), function,
		   place.file ? place.file : "?", place.line);
}

static Dwarf_Word number_of(Dwarf_Die *scope, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value = 0;

	dw.dwarf_formudata(dw.dwarf_attr(scope, name, &attribute), &value);
	return value;
}

/* Many verbs are inline functions. Returns the place in the function that they are part of. */
static struct place print_inlined(Dwfl_Module *module, Dwarf_Addr address, struct place place)
{
	Dwarf_Addr bias;
	Dwarf_Die *unit = dw.dwfl_module_addrdie(module, address, &bias), *innermost = NULL,
		  *scopes = NULL;
	Dwarf_Files *files;
	int count = unit && !dw.dwarf_getsrcfiles(unit, &files, NULL) &&
				    dw.dwarf_getscopes(unit, address - bias, &innermost) > 0
			    ? dw.dwarf_getscopes_die(innermost, &scopes)
			    : 0;

	for (int i = 0; i < count; i++) {
		if (dw.dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
			continue;
		print_place(dw.dwarf_diename(&scopes[i]), place);
		place = (struct place){
			dw.dwarf_filesrc(files, number_of(&scopes[i], DW_AT_call_file), NULL, NULL),
			(int)number_of(&scopes[i], DW_AT_call_line)
		};
	}
	free(innermost);
	free(scopes);
	return place;
}

/* Returns the function's name, or NULL. */
static const char *print_frame(Dwfl *process, const char *call)
{
	Dwarf_Addr address = (uintptr_t)call;
	Dwfl_Module *module = process ? dw.dwfl_addrmodule(process, address) : NULL;
	Dwfl_Line *line = module ? dw.dwfl_module_getsrc(module, address) : NULL;
	Dl_info found = { "?" };
	struct place place;

	dladdr(call, &found);

	const char *function = module ? dw.dwfl_module_addrname(module, address) : found.dli_sname;

	if (line && (place.file = dw.dwfl_lineinfo(line, NULL, &place.line, NULL, NULL, NULL)))
		print_place(function, print_inlined(module, address, place));
	else
		print_line(INDENT "%s in %s+%#tx", function ? function : "?", found.dli_fname,
			   call - (char *)found.dli_fbase);
	return function;
}

void source_lines_print(const struct stack *stack)
{
	Dwfl *process = open_process();

	for (uint32_t i = 0; i < stack->depth; i++) {
		const char *function = print_frame(process, (char *)stack->frames[i] - 1);

		if (function && !strcmp(function, "main"))
			break;
	}
	if (process)
		dw.dwfl_end(process);
}
