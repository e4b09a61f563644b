#pragma once

#include "Accesses.h"
#include "Contractions.h"
#include "Work.h"
