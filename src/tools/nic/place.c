#include "tools/nic/place.h"

#include "abi/model.h"
#include "tools/cli/report.h"
#include "tools/nic/session.h"
#include "util/text_number.h"

static int open_device(struct place *place, const char *name, int length)
{
	int count = 0, index = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	while (name && index < count &&
	       !model_names_device(name, (size_t)length, devices[index]->name))
		index++;
	if (index < count && (place->context = ibv_open_device(devices[index])))
		place->pd = ibv_alloc_pd(place->context);

	int error = errno;

	ibv_free_device_list(devices);
	if (index == count)
		return fail(EXIT_USAGE,
			    "there is no device '%.*s'; fabric '%s' has %d, from softhca0 on",
			    length, name ? name : "", nic_session.fabric->settings.name, count);
	return place->pd ? 0 : fail(EXIT_FAILURE, "cannot open the device: %s", strerror(error));
}

int place_open(struct place *place, const char *text)
{
	int length = text ? (int)strcspn(text, ":") : 0;
	uint64_t number = 1;

	*place = (struct place){ 0 };
	if (text && text[length] && !text_number(text + length + 1, &number))
		return fail(EXIT_USAGE, "expected DEVICE or DEVICE:PORT, not '%s'", text);

	int status = open_device(place, text, length);

	if (status)
		return status;

	uint32_t index = (uint32_t)ibv_get_device_index(place->context->device);
	const struct device *device = &nic_session.fabric->devices[index];

	if (number - 1 >= device->port_count)
		return fail(EXIT_USAGE, "'%s' is no port; %s has 1 to %u", text, device->name,
			    device->port_count);
	place->number = (uint8_t)number;
	place->id = port_id(index, place->number);
	snprintf(place->name, sizeof(place->name), "%s:%u", device->name, place->number);
	return 0;
}

int place_open_argument(struct place *place, const struct options *options)
{
	if (options->arguments[0] && options->arguments[1])
		return fail(EXIT_USAGE, "%s takes one device, but got '%s' too", options->words[0],
			    options->arguments[1]);
	return place_open(place, options->arguments[0]);
}

bool place_take_event(const struct place *place, enum ibv_event_type *type)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(place->context, &event))
		return false;
	ibv_ack_async_event(&event);
	*type = event.event_type;
	return *type != IBV_EVENT_DEVICE_FATAL;
}

bool place_fail(const struct place *place, const char *what)
{
	return fail(false, "cannot make %s on %s: %s", what, place->name,
		    errno == ENOMEM
			    ? "the adapter's limits leave no room; see --channels and --profile"
			    : strerror(errno));
}
