#include "tools/cli/text_file.h"

#include "tools/cli/report.h"

#include <iconv.h>

/* Frees `bytes`. Returns NULL if they are not UTF-16. */
static char *from_utf16(char *bytes, size_t *length)
{
	iconv_t converter = iconv_open("UTF-8", "UTF-16");
	size_t room = 2 * *length;
	char *text = calloc(1, room + 1), *in = bytes, *out = text;
	bool is_open = (intptr_t)converter != -1;

	if (text && is_open && iconv(converter, &in, length, &out, &room) != SIZE_MAX) {
		*length = (size_t)(out - text);
	} else {
		free(text);
		text = NULL;
	}
	if (is_open)
		iconv_close(converter);
	free(bytes);
	return text;
}

static void make_plain(char *text)
{
	static const char *const swaps[][2] = {
		{ "\xef\xbb\xbf", "" }, { "\xc2\xa0", " " }, { "\r\n", "\n" }, { "\r", "\n" }
	};
	char *out = text;

	for (const char *in = text; *in;) {
		size_t i = 0;

		while (i < ARRAY_SIZE(swaps) &&
		       (*in != *swaps[i][0] || strncmp(in, swaps[i][0], strlen(swaps[i][0])) != 0))
			i++;
		if (i == ARRAY_SIZE(swaps)) {
			*out++ = *in++;
		} else {
			in += strlen(swaps[i][0]);
			out = mempcpy(out, swaps[i][1], strlen(swaps[i][1]));
		}
	}
	*out = 0;
}

char *text_file_read(const char *path, const char *what, size_t most_kib)
{
	FILE *file = fopen(path, "re");
	char *text = file ? calloc(1, most_kib * KIB + 2) : NULL;
	size_t length = text ? fread(text, 1, most_kib * KIB + 1, file) : 0;
	int failure = !text || ferror(file) ? errno : 0;

	if (file)
		fclose(file);
	if (failure || !text || length > most_kib * KIB) {
		free(text);
		return failure ? fail(NULL, "cannot read the %s in %s: %s", what, path,
				      strerror(failure))
			       : fail(NULL, "%s is too long: %s may have at most %zu KiB", path,
				      what, most_kib);
	}
	/* PowerShell writes UTF-16. No call of the C library tells that from UTF-8 by its mark. */
	if (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2))
		text = from_utf16(text, &length);
	if (!text || strlen(text) != length) {
		free(text);
		return fail(NULL, "%s is not text", path);
	}
	make_plain(text);
	return text;
}
