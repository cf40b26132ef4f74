/* Every kernel, for the instruction set of the file that includes this one.
 *
 * That file defines NAME, TABLE, LANES, TILE_VECTORS and, unless it is portable, TARGET.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"
#include "target.h"

#ifdef TARGET
BEGIN_TARGET(TARGET)
#endif

#include "vector.h"
#include "product.h"
#include "norm.h"
#include "mlp.h"
#include "samples.h"
#include "atoms.h"
#include "dqn.h"
#include "ppo.h"
#include "sac.h"
#include "steps.h"

#ifdef TARGET
END_TARGET
#endif

const Kernels TABLE = {NAME, forward, backward, dqn, ppo, sac, sum_of_squares, adam, lerp};
