/*
 * The ways to register that libibverbs added in its later releases, and that its own examples use.
 * The headers that we build with may be older, so the names and the layout are given here.
 */
#include "front/verbs/verbs.h"

#include "hca/pd.h"
#include "util/os.h"

enum { GIVES_IOVA = 1 << 0, GIVES_ADDRESS = 1 << 1, GIVES_BUFFER = 1 << 5 };

/* struct ibv_buf, which is opaque to programs. */
struct buffer {
	struct ibv_pd *pd;
	void *memory;
	size_t size;
};

/* struct ibv_mr_init_attr. A field is there only if `given` says so. */
struct registration {
	size_t length;
	int access;
	uint64_t given, iova;
	void *address;
	int fd;
	uint64_t fd_offset;
	void *dma_handle;
	const struct buffer *buffer;
};

EXPORT void *buffer_alloc(struct ibv_pd *pd, size_t size,
			  struct buffer **result) __asm__("ibv_alloc_buf");
EXPORT void buffer_free(struct buffer *buffer) __asm__("ibv_free_buf");
EXPORT int buffer_export(struct buffer *buffer) __asm__("ibv_export_buf_dmabuf_fd");
EXPORT struct ibv_mr *buffer_register(struct ibv_pd *pd, const struct buffer *buffer, void *address,
				      size_t length, int access) __asm__("ibv_reg_buf_mr");
EXPORT struct ibv_mr *register_extended(struct ibv_pd *pd,
					const struct registration *attr) __asm__("ibv_reg_mr_ex");

void *buffer_alloc(struct ibv_pd *pd, size_t size, struct buffer **result)
{
	struct buffer *buffer = malloc(sizeof(*buffer));
	int ret = CALL(ibv_alloc_buf, to_pd(pd),
		       buffer && !posix_memalign(&buffer->memory, os_page_size(), size)
			       ? 0
			       : refuse_memory("the buffer"));

	if (ret) {
		free(buffer);
		return as_object(ret, NULL);
	}
	buffer->pd = pd;
	buffer->size = size;
	*result = buffer;
	return buffer->memory;
}

void buffer_free(struct buffer *buffer)
{
	free(buffer->memory);
	free(buffer);
}

int buffer_export(struct buffer *buffer)
{
	return as_status(CALL(ibv_export_buf_dmabuf_fd, to_pd(buffer->pd),
			      refuse(-ENODATA, "the buffer is no DMA-buf")));
}

static bool lies_in_buffer(const struct ibv_pd *pd, const struct registration *attr)
{
	const struct buffer *buffer = attr->buffer;
	size_t offset = (uintptr_t)attr->address - (uintptr_t)buffer->memory;

	return buffer->pd == pd && offset <= buffer->size && attr->length <= buffer->size - offset;
}

struct ibv_mr *register_extended(struct ibv_pd *pd, const struct registration *attr)
{
	if (attr->given & ~(uint64_t)(GIVES_IOVA | GIVES_ADDRESS | GIVES_BUFFER))
		return as_object(CALL(ibv_reg_mr, to_pd(pd),
				      refuse(-EOPNOTSUPP, "only memory can be registered")),
				 NULL);
	if (!(attr->given & GIVES_ADDRESS) ||
	    (attr->given & GIVES_BUFFER && !lies_in_buffer(pd, attr)))
		return as_object(
			CALL(ibv_reg_mr, to_pd(pd),
			     refuse(-EINVAL,
				    "the address is missing, or not in a buffer of this PD")),
			NULL);
	return ibv_reg_mr_iova2(pd, attr->address, attr->length,
				attr->given & GIVES_IOVA ? attr->iova : (uintptr_t)attr->address,
				(unsigned)attr->access);
}

struct ibv_mr *buffer_register(struct ibv_pd *pd, const struct buffer *buffer, void *address,
			       size_t length, int access)
{
	struct registration attr = { .length = length,
				     .access = access,
				     .given = GIVES_ADDRESS | GIVES_BUFFER,
				     .address = address,
				     .buffer = buffer };

	return register_extended(pd, &attr);
}
