/* What the kernels work on. The binding fills these structs, and has checked every size in them.
 *
 * Arrays are contiguous, and [sample] or [sample, feature] unless a comment says otherwise. A
 * pointer that is marked optional may be NULL.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Samples go through a network this many at a time, as a panel: an array of [feature][PANEL].
 * Vectors then run along the samples, so a layer of any width fills them. */
#define PANEL 64
/* The floats in the widest vector. A panel's rows are padded to a multiple of it. */
#define MOST_LANES 16

typedef ptrdiff_t size;

/* In the order of ACTIVATIONS in modules/activations.py. */
enum { RELU, TANH, ELU, LEAKY_RELU, SILU, GELU, ACTIVATION_COUNT };

/* One MLP. Its weights lie in the layout of a padded one, which may be deeper and wider. */
typedef struct {
    size depth, width, skips, activation, inputs, outputs, padded_depth, padded_width;
    bool bf16;
    bool layer_norm; /* Before the activation of each hidden layer that is no skip. */
    const float *weights;
    const float *target; /* Optional. */
    float *gradient;     /* Optional. Kernels add to it. */
} Mlp;

/* result = left right, plus `bias` on each row or, if it `adds`, what the result held.
 * `left` may have any strides. Rows of `right` are read in whole vectors. */
typedef struct {
    size rows, inner, columns;
    const float *left;
    size left_row, left_column;
    const float *right;
    size right_row;
    float *result;
    size result_row;
    const float *bias;
    bool adds;
    bool bf16; /* The factors may be rounded to bf16. One of `left`'s strides must then be 1. */
    /* Optional, and not with bf16: where each row goes in `result`, and where each entry of the
     * inner dimension lies in `left`. */
    const size *result_rows, *left_columns;
} Product;

#if defined(__x86_64__) && (__clang_major__ >= 9 || __GNUC__ >= 10)
#define COMPILES_BF16 1
#else
#define COMPILES_BF16 0
#endif

extern bool has_bf16;
void multiply_in_bf16(Product);

/* What the losses on transitions have in common. */
typedef struct {
    size count;
    const float *reward, *discount;
    size discount_step; /* 0 if all samples have the first discount. */
    const bool *terminated;
    const float *weight; /* Optional. */
    float *td_error;     /* Optional, and written. */
} Transitions;

typedef struct {
    Transitions steps;
    const Mlp *q;
    const float *features, *next_features;
    const int64_t *action;
    const bool *next_legal; /* Optional. */
    bool double_q, huber;
} DqnTask;

typedef struct {
    size count;
    const Mlp *actor, *critic;
    const float *actor_features, *critic_features;
    size continuous, choices;
    const int64_t *option_counts; /* [choice] */
    const float *numbers;         /* In units of half the Box. */
    const int64_t *chosen;
    const bool *legal; /* Optional. */
    const float *old_log_prob, *advantage, *value_target;
    const float *weight;    /* Optional. */
    const float *log_std;   /* [continuous] */
    float *log_std_gradient;
    float log_radius; /* Summed over the Box's dimensions. */
    float clip_epsilon, entropy_coeff, critic_coeff;
} PpoTask;

enum { PPO_OBJECTIVE, PPO_KL, PPO_ENTROPY_LOSS, PPO_CRITIC, PPO_ENTROPY, PPO_TERMS };

/* Evenly spaced returns. With one atom, a critic's output is a plain value. */
typedef struct {
    size atoms;
    float low, high;
} Support;

typedef struct {
    Transitions steps;
    Support support;
    float *outside; /* Written: the share of the targets' probability that misses the support. */
    const Mlp *actor, *critics;
    size critic_count, target_count;
    const int64_t *targets; /* Optional: the critics that give the target. */
    const float *actor_features, *actor_next_features, *critic_features, *critic_next_features;
    const float *action; /* In units of half the Box. */
    const float *next_noise, *noise;
    float log_alpha, target_entropy, lowest_log_std, highest_log_std;
    float *log_alpha_gradient;
    float target_pessimism, actor_pessimism; /* 1 takes the critics' minimum, 0 their mean. */
    bool actor_learns;
    bool is_prioritized; /* Its weights need not average 1. */
} SacTask;

enum { SAC_QVALUE, SAC_ACTOR, SAC_ALPHA_LOSS, SAC_ALPHA, SAC_ENTROPY, SAC_TERMS };

/* One member's part of a flat parameter buffer, with all that Adam keeps for it. */
typedef struct {
    size count;
    float *weights, *gradient, *first, *second;
} AdamRow;

typedef struct {
    double lr, beta1, beta2, eps, weight_decay, step, gradient_divisor;
} AdamStep;

/* The kernels, as compiled for one instruction set. Those that return false ran out of memory. */
typedef struct {
    const char *name;
    bool (*forward)(const Mlp *, size count, const float *x, float *y, float *tapes);
    bool (*backward)(const Mlp *, size count, const float *tapes, const float *dy, float *dx);
    bool (*dqn)(const DqnTask *, float *loss);
    bool (*ppo)(const PpoTask *, float *terms);
    bool (*sac)(const SacTask *, float *terms);
    double (*sum_of_squares)(const float *, size count);
    void (*adam)(const AdamRow *, const AdamStep *);
    void (*lerp)(float *target, const float *online, size count, float tau);
} Kernels;

extern const Kernels avx512_kernels, avx2_kernels, portable_kernels;

static inline size smaller(size a, size b) { return a < b ? a : b; }
static inline size larger(size a, size b) { return a > b ? a : b; }
static inline float clamped(float x, float low, float high) {
    return x < low ? low : x > high ? high : x;
}
/* As in torch's argmax, the first NaN wins, so that it spreads. */
static inline bool is_higher(float value, float highest) {
    return !(value <= highest) && highest == highest;
}
static inline size round_up(size n, size step) { return (n + step - 1) / step * step; }
static inline size panels_for(size count) { return round_up(count, PANEL) / PANEL; }
static inline size panel_floats(size features) { return round_up(features, MOST_LANES) * PANEL; }

/* Where a hidden layer's weights begin. The head is the layer `padded_depth`. */
static inline size layer_offset(const Mlp *mlp, size layer) {
    size width = mlp->padded_width;
    return layer == 0 ? 0 : width * (mlp->inputs + 1) + (layer - 1) * width * (width + 1);
}

static inline size parameter_count(const Mlp *mlp) {
    return layer_offset(mlp, mlp->padded_depth) + mlp->outputs * (mlp->padded_width + 1);
}

/* A tape is what the backward pass needs of one panel: its input, and each layer's output. If the
 * slopes cannot be had from those outputs, each has a second panel to get them from. With layer
 * norm, a row for each layer follows, of what the samples were multiplied by. */
static inline size panels_per_layer(const Mlp *mlp) {
    return mlp->skips || mlp->layer_norm || mlp->activation >= SILU ? 2 : 1;
}

static inline size tape_floats(const Mlp *mlp) {
    size each = panels_per_layer(mlp) * panel_floats(mlp->width) + mlp->layer_norm * PANEL;
    return panel_floats(mlp->inputs) + mlp->depth * each;
}
