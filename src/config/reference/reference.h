/* Prints the tables of options for people and for editors. This program is not installed. */
#pragma once

#include <jansson.h>

#include "config/options.h"

/* The option's default, or NULL if it has none in this section. */
json_t *default_of(const struct section *section, const struct option *option);

void print_schema(void);
void print_markdown(void);
void print_man_page(void);
