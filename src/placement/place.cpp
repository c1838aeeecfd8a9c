#include "seqweave/placement.hpp"
