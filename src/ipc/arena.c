#include "ipc/arena.h"

#include "util/mapping.h"
#include "util/os.h"

int arena_create(struct arena *arena)
{
	int fd = os_create_shared(ARENA_FILE_NAME, ARENA_SIZE);
	int ret = fd < 0 ? fd : arena_open(arena, fd);

	if (!ret)
		arena->key_cipher = arena->header->key_cipher =
			(struct key_cipher){ (uint32_t)os_random(), (uint32_t)os_random() | 1 };
	return ret;
}

int arena_open(struct arena *arena, int fd)
{
	arena->fd = fd;
	arena->header = mapping_create_shared(fd, 0, ARENA_FIRST_END);
	if (!arena->header) {
		os_close(&arena->fd);
		return -ENOMEM;
	}
	store_release(&arena->chunks[0], (char *)arena->header);
	arena->key_cipher = arena->header->key_cipher;
	return 0;
}

void arena_close(struct arena *arena)
{
	for (unsigned i = 0; i < ARENA_CHUNKS; i++) {
		char *chunk = load_relaxed(&arena->chunks[i]);

		if (chunk) {
			munmap(chunk, i ? ARENA_CHUNK : ARENA_FIRST_END);
			store_relaxed(&arena->chunks[i], NULL);
		}
	}
	arena->header = NULL;
	os_close(&arena->fd);
}

COLD char *arena_map_chunk(struct arena *arena, uint64_t index)
{
	char *chunk = mapping_create_shared(arena->fd, index * ARENA_CHUNK, ARENA_CHUNK);
	char *winner = NULL;

	if (!chunk || atomic_compare_exchange_strong(&arena->chunks[index], &winner, chunk))
		return chunk;
	munmap(chunk, ARENA_CHUNK);
	return winner;
}
