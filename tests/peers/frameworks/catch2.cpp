#define CATCH_CONFIG_PREFIX_ALL
#if VERSION == 2
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
#else
#include <catch2/catch_test_macros.hpp>
#endif

// These would be defined twice if Catch2 had been included before the macro above.
#define CHECK CATCH_CHECK
#define TEST_CASE CATCH_TEST_CASE
#define FIXTURE_CASE CATCH_TEST_CASE_METHOD
#define PART CATCH_SECTION
#include "cases.h"
