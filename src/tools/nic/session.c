#include "tools/nic/session.h"

struct session nic_session;
