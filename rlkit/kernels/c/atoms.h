/* Distributions of returns, as panels of [atom]. objectives/categorical.py does the same. */

INLINE float atom_at(Support support, size atom) {
    return support.low + atom * ((support.high - support.low) / (support.atoms - 1));
}

/* From logits to probabilities, in place. Writes each sample's mean return and, if `log_total` is
 * not NULL, the log of the sum of its logits' exponentials. */
static void softmax_over_atoms(Support support, float *panel, size count, float *mean,
                               float *log_total) {
    for (size at = 0; at < count; at += LANES) {
        float *first = panel + at, *end = first + support.atoms * PANEL;
        vec top = load(first), total = {0}, sum = {0};
        for (float *x = first; x < end; x += PANEL) top = where(load(x) > top, load(x), top);
        for (size atom = 0; atom < support.atoms; atom++) {
            /* Clamped, so that products of these are no subnormal numbers, which are slow. */
            vec weight = vec_exp(clamp(load(first + atom * PANEL) - top, -40, 0));
            store(first + atom * PANEL, weight);
            total += weight;
            sum += weight * atom_at(support, atom);
        }
        vec inverse = 1 / total;
        for (float *x = first; x < end; x += PANEL) store(x, load(x) * inverse);
        store(mean + at, sum * inverse);
        for (int lane = 0; log_total && lane < LANES; lane++)
            log_total[at + lane] = top[lane] + logf(total[lane]);
    }
}

/* Adds one sample's distribution of shift + factor z to `to`, with each return split between its
 * two neighbours. Returns the probability of those that lie outside. */
static float project(Support support, const float *from, float shift, float factor, float *to) {
    size last = support.atoms - 1;
    float spacing = (support.high - support.low) / last;
    float first = (shift + factor * support.low - support.low) / spacing;
    float outside = 0, rounding = 5e-5f * last;
    for (size atom = 0; atom <= last; atom++) {
        float position = first + factor * atom, probability = from[atom * PANEL];
        outside += position < -rounding || position > last + rounding ? probability : 0;
        position = clamped(position, 0, last);
        /* A NaN spoils its own sample, and is no index out of range. */
        size below = position >= 1 ? smaller(position, last - 1) : 0;
        float upper = (position - below) * probability;
        to[below * PANEL] += probability - upper;
        to[(below + 1) * PANEL] += upper;
    }
    return outside;
}

static float entropy_of(const float *probabilities, size atoms) {
    float entropy = 0;
    for (const float *p = probabilities; p < probabilities + atoms * PANEL; p += PANEL)
        entropy -= *p == 0 ? 0 : *p * logf(*p);
    return entropy;
}
