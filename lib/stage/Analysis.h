#pragma once

#include "Accesses.h"
#include "Contractions.h"
#include "Printer.h"
#include "Work.h"
