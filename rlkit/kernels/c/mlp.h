/* One MLP's forward and backward pass over one panel, and over any number of samples.
 *
 * `count` is a panel's samples. It is computed in whole vectors, so the lanes that follow them
 * must hold zeros, in an input and in a gradient alike.
 */

#define EACH_VECTOR(at, features, count)                    \
    for (size row_ = 0; row_ < (features) * PANEL; row_ += PANEL) \
        for (size at = row_; at < row_ + (count); at += LANES)

/* Memory for the passes of any MLP up to a certain size, and `extra` for the caller. */
typedef struct {
    float *tape, *outputs, *gradient, *below, *transposed, *spare, *extra;
    size *live; /* One for each unit of a layer. */
    void *allocated;
} Workspace;

/* Each of the two MLPs stands for all its copies. The second is optional. */
static bool open_workspace(Workspace *work, const Mlp *one, const Mlp *other, size extra) {
    other = other ? other : one;
    size tape = larger(tape_floats(one), tape_floats(other));
    size side = larger(larger(one->width, other->width), larger(one->outputs, other->outputs));
    size panel = panel_floats(side);
    size transposed = panel_floats(larger(side, larger(one->inputs, other->inputs)) + MOST_LANES);
    work->allocated = malloc(sizeof(float) * (tape + 5 * panel + transposed + extra) + 64);
    if (!work->allocated) return false;
    work->tape = (float *)(((uintptr_t)work->allocated + 63) & ~(uintptr_t)63);
    work->outputs = work->tape + tape;
    work->gradient = work->outputs + panel;
    work->below = work->gradient + panel;
    work->spare = work->below + panel;
    work->live = (size *)(work->spare + panel);
    work->transposed = work->spare + 2 * panel;
    work->extra = work->transposed + transposed;
    return true;
}

/* From [sample, feature] to a panel. */
static void to_panel(float *panel, const float *samples, size count, size features) {
    size lanes = round_up(count, LANES);
    for (size feature = 0; feature < features; feature++) {
        float *row = panel + feature * PANEL;
        store(row + lanes - LANES, splat(0));
        for (size sample = 0; sample < count; sample++)
            row[sample] = samples[sample * features + feature];
    }
}

static void from_panel(float *samples, const float *panel, size count, size features) {
    for (size feature = 0; feature < features; feature++)
        for (size sample = 0; sample < count; sample++)
            samples[sample * features + feature] = panel[feature * PANEL + sample];
}

static void activate(size activation, const float *from, float *to, size width, size count) {
#define APPLY(value)                    \
    EACH_VECTOR(at, width, count) {     \
        vec x = load(from + at);        \
        store(to + at, value);          \
    }                                   \
    break
    switch (activation) {
    case RELU: APPLY(where(x < 0, splat(0), x));
    case TANH: APPLY(vec_tanh(x));
    case ELU: APPLY(where(x > 0, x, vec_expm1(x)));
    case LEAKY_RELU: APPLY(where(x > 0, x, 0.01f * x));
    case SILU: APPLY(x * sigmoid(x));
    case GELU: APPLY(x * normal_cdf(x));
    }
#undef APPLY
}

/* Multiplies a gradient by the slope. `kept` is the activation's output, but for SiLU and GELU
 * its input. */
static void apply_slope(size activation, const float *kept, float *gradient, size width,
                        size count) {
#define APPLY(value)                                        \
    EACH_VECTOR(at, width, count) {                         \
        vec x = load(kept + at), g = load(gradient + at);   \
        store(gradient + at, value);                        \
    }                                                       \
    break
    switch (activation) {
    case RELU: APPLY(where(x <= 0, splat(0), g));
    case TANH: APPLY(g * (1 - x * x));
    case ELU: APPLY(where(x > 0, g, g * (x + 1)));
    case LEAKY_RELU: APPLY(where(x > 0, g, 0.01f * g));
    case SILU: APPLY(g * sigmoid(x) * (1 + x * (1 - sigmoid(x))));
    case GELU: APPLY(g * (normal_cdf(x) + x * normal_density(x)));
    }
#undef APPLY
}

#define NARROWEST_IN_BF16 128

/* A linear layer, by where it lies among the weights and on the tape. */
typedef struct {
    size inputs, outputs, row;
    size weight, bias;
    size input, kept, output, factors;
    bool is_skip, is_normalized, bf16;
} Layer;

/* The layer `depth` is the head. */
static Layer layer_of(const Mlp *mlp, size index) {
    bool is_head = index == mlp->depth;
    size panel = panel_floats(mlp->width), each = panels_per_layer(mlp) * panel;
    Layer layer = {
        .inputs = index ? mlp->width : mlp->inputs,
        .outputs = is_head ? mlp->outputs : mlp->width,
        .row = index ? mlp->padded_width : mlp->inputs,
        .weight = layer_offset(mlp, is_head ? mlp->padded_depth : index),
        .kept = panel_floats(mlp->inputs) + index * each,
        .is_skip = !is_head && index >= mlp->depth - mlp->skips,
    };
    /* Inputs and outputs keep their precision, and narrow layers would gain nothing. */
    layer.bf16 = mlp->bf16 && index && !is_head && mlp->width >= NARROWEST_IN_BF16;
    layer.bias = layer.weight + layer.row * (is_head ? mlp->outputs : mlp->padded_width);
    layer.input = index ? layer.kept - panel : 0;
    layer.output = layer.kept + each - panel;
    layer.is_normalized = mlp->layer_norm && !is_head && !layer.is_skip;
    layer.factors = tape_floats(mlp) - (index + 1) * PANEL;
    return layer;
}

/* Takes the input from the start of `tape`, and fills the rest of it. */
static void forward_panel(const Mlp *mlp, const float *weights, float *tape, size count,
                          float *outputs) {
    for (size index = 0; index <= mlp->depth; index++) {
        Layer layer = layer_of(mlp, index);
        const float *input = tape + layer.input;
        float *kept = index < mlp->depth ? tape + layer.kept : outputs;
        multiply((Product){
            .rows = layer.outputs, .inner = layer.inputs, .columns = round_up(count, LANES),
            .left = weights + layer.weight, .left_row = layer.row, .left_column = 1,
            .right = input, .right_row = PANEL,
            .result = kept, .result_row = PANEL, .bias = weights + layer.bias, .bf16 = layer.bf16,
        });
        if (index == mlp->depth) break;
        if (layer.is_normalized) normalize(kept, tape + layer.factors, mlp->width, count);
        float *output = tape + layer.output;
        float *active = mlp->activation >= SILU || layer.is_normalized ? output : kept;
        activate(mlp->activation, kept, active, mlp->width, count);
        if (layer.is_skip) {
            EACH_VECTOR(at, mlp->width, count)
                store(output + at, load(active + at) + load(input + at));
        } else if (active != output) {
            memcpy(output, active, sizeof(float) * mlp->width * PANEL);
        }
    }
}

/* Moves the rows of a gradient that are not all zero to its front, and lists them in `live`.
 * Behind a ReLU many units are off for a whole panel, and their products can be left out. */
static size keep_live_rows(float *gradient, size rows, size count, size *live) {
    size kept = 0;
    for (size row = 0; row < rows; row++) {
        ivec bits = {0};
        for (size at = 0; at < count; at += LANES) {
            vec value = load(gradient + row * PANEL + at);
            store(gradient + kept * PANEL + at, value);
            bits |= (ivec)value;
        }
        int32_t any = 0;
        for (int lane = 0; lane < LANES; lane++) any |= bits[lane];
        live[kept] = row;
        kept += any != 0;
    }
    /* A product with no terms would leave its result unwritten. */
    return larger(kept, 1);
}

/* `above` has `rows` rows, of the units in `live`, or of all if that is NULL. */
static void add_weight_gradient(const Layer *layer, const float *tape, const float *above,
                                size rows, const size *live, size count, float *gradient,
                                Workspace *work) {
    size lanes = round_up(count, LANES);
    /* An odd number of cache lines, so that the rows do not evict each other. */
    size row = round_up(layer->inputs, MOST_LANES) | MOST_LANES;
    transpose(tape + layer->input, layer->inputs, lanes, work->transposed, row);
    multiply_into((Product){
        .rows = rows, .inner = count, .columns = layer->inputs,
        .left = above, .left_row = PANEL, .left_column = 1,
        .right = work->transposed, .right_row = row,
        .result = gradient + layer->weight, .result_row = layer->row, .bf16 = layer->bf16,
        .result_rows = live,
    }, work->spare);
}

/* Takes the outputs' gradient from `work->gradient`. Adds that of the weights to `gradient`, and
 * writes that of the last `wanted` inputs to the panel `of_inputs`. Both are optional. */
static void backward_panel(const Mlp *mlp, const float *tape, size count, float *gradient,
                           float *of_inputs, size wanted, Workspace *work) {
    float *above = work->gradient, *below = work->below;
    for (size index = mlp->depth; index >= 0; index--) {
        Layer layer = layer_of(mlp, index);
        if (layer.is_skip) memcpy(below, above, sizeof(float) * mlp->width * PANEL);
        if (index < mlp->depth) {
            size at = layer.is_normalized && mlp->activation < SILU ? layer.output : layer.kept;
            apply_slope(mlp->activation, tape + at, above, mlp->width, count);
        }
        if (layer.is_normalized)
            back_through_norm(tape + layer.kept, tape + layer.factors, above, mlp->width, count);
        if (gradient)
            add_row_sums(above, layer.outputs, round_up(count, LANES), gradient + layer.bias);
        bool is_sparse = mlp->activation == RELU && index && index < mlp->depth && !layer.bf16 &&
                         !layer.is_normalized;
        size *live = is_sparse ? work->live : NULL;
        size units = live ? keep_live_rows(above, layer.outputs, count, live) : layer.outputs;
        if (gradient) add_weight_gradient(&layer, tape, above, units, live, count, gradient, work);
        if (!index && !of_inputs) break;
        size rows = index ? layer.inputs : wanted;
        multiply((Product){
            .rows = rows, .inner = units, .columns = round_up(count, LANES),
            .left = mlp->weights + layer.weight + layer.inputs - rows,
            .left_row = 1, .left_column = layer.row, .left_columns = live,
            .right = above, .right_row = PANEL,
            .result = index ? below : of_inputs, .result_row = PANEL, .adds = layer.is_skip,
            .bf16 = layer.bf16,
        });
        float *used = above;
        above = below;
        below = used;
    }
}

/* `tapes` is optional, and holds one for each panel. */
static bool forward(const Mlp *mlp, size count, const float *x, float *y, float *tapes) {
    Workspace work;
    if (!open_workspace(&work, mlp, NULL, 0)) return false;
    for (size first = 0; first < count; first += PANEL) {
        size own = smaller(PANEL, count - first);
        float *tape = tapes ? tapes + first / PANEL * tape_floats(mlp) : work.tape;
        to_panel(tape, x + first * mlp->inputs, own, mlp->inputs);
        forward_panel(mlp, mlp->weights, tape, own, work.outputs);
        from_panel(y + first * mlp->outputs, work.outputs, own, mlp->outputs);
    }
    free(work.allocated);
    return true;
}

/* `dx` is optional. */
static bool backward(const Mlp *mlp, size count, const float *tapes, const float *dy, float *dx) {
    Workspace work;
    if (!open_workspace(&work, mlp, NULL, panel_floats(mlp->inputs))) return false;
    for (size first = 0; first < count; first += PANEL) {
        size own = smaller(PANEL, count - first);
        to_panel(work.gradient, dy + first * mlp->outputs, own, mlp->outputs);
        backward_panel(mlp, tapes + first / PANEL * tape_floats(mlp), own, mlp->gradient,
                       dx ? work.extra : NULL, mlp->inputs, &work);
        if (dx) from_panel(dx + first * mlp->inputs, work.extra, own, mlp->inputs);
    }
    free(work.allocated);
    return true;
}
