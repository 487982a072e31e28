/* The texts that a report can be sent as. */
#pragma once

#include "admin/call.h"

extern const struct report_format status_format;  /* JSON. */
extern const struct report_format metrics_format; /* Prometheus. */
