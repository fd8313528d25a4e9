#include "mem/pages_session.h"

struct session *pages_session;
