/* Layer norm on a panel, with no gain or offset of its own. */

#define NORM_EPSILON 1e-5f /* EPSILON in modules/layer_norm.py. */

/* In place. `factors` gets the inverse of each sample's deviation. */
static void normalize(float *panel, float *factors, size width, size count) {
    for (size at = 0; at < count; at += LANES) {
        float *first = panel + at, *end = first + width * PANEL;
        vec sum = {0}, squares = {0}, factor;
        for (float *x = first; x < end; x += PANEL) sum += load(x);
        vec mean = sum / (float)width;
        for (float *x = first; x < end; x += PANEL) squares += (load(x) - mean) * (load(x) - mean);
        for (int lane = 0; lane < LANES; lane++)
            factor[lane] = 1 / sqrtf(squares[lane] / width + NORM_EPSILON);
        for (float *x = first; x < end; x += PANEL) store(x, (load(x) - mean) * factor);
        store(factors + at, factor);
    }
}

/* Turns the gradient g of the normalised values z into factor (g - mean(g) - z mean(g z)). */
static void back_through_norm(const float *normalized, const float *factors, float *gradient,
                              size width, size count) {
    for (size at = 0; at < count; at += LANES) {
        vec sum = {0}, along = {0}, factor = load(factors + at);
        for (size i = at; i < width * PANEL; i += PANEL) {
            sum += load(gradient + i);
            along += load(gradient + i) * load(normalized + i);
        }
        vec mean = sum / (float)width, slope = along / (float)width;
        for (size i = at; i < width * PANEL; i += PANEL) {
            vec centred = load(gradient + i) - mean;
            store(gradient + i, factor * (centred - slope * load(normalized + i)));
        }
    }
}
