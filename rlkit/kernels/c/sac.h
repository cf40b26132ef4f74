/* SACLoss, REDQLoss or DistributionalSACLoss and its gradient, for one member. The docstrings of
 * those classes have the equations.
 *
 * Each network sees all samples before the next one starts, so that its weights stay in the cache.
 */

/* What is kept for all samples. Those with a comment hold a panel after a panel. */
typedef struct {
    size count, dims;
    float *log_prob, *value;
    float *action;      /* [dim] */
    float *slope;       /* [dim]: of the value in the action. */
    float *own_slope;   /* [dim], for one panel only. */
    float *outputs;     /* [2 dim]: the actor's means and log standard deviations. */
    float *noise;       /* [dim] */
    float *returns;     /* [atom]: the probabilities of a distributional critic's target. */
    float *actor_tapes; /* A tape. */
    /* The critics' mean of each. Those above hold the lowest critic's, until `blend`. */
    float *mean_value, *mean_slope, *mean_returns;
} Draws;

/* Counts one panel of the n-th critic towards the mean of `critics`. */
INLINE void add_to_mean(float *mean, const float *own, size rows, size count, size n,
                        size critics) {
    EACH_VECTOR(at, rows, count)
        store(mean + at, (n ? load(mean + at) : splat(0)) + load(own + at) / (float)critics);
}

static void blend(float *lowest, const float *mean, size rows, size count, float pessimism) {
    for (size first = 0; first < count; first += PANEL) {
        EACH_VECTOR(at, rows, smaller(PANEL, count - first)) {
            size entry = first * rows + at;
            vec of_mean = (1 - pessimism) * load(mean + entry);
            store(lowest + entry, pessimism * load(lowest + entry) + of_mean);
        }
    }
}

static void draw_actions(const SacTask *task, const float *features, const float *noise,
                         Draws *draws, bool keeps_tapes, Workspace *work) {
    const Mlp *actor = task->actor;
    size dims = draws->dims;
    for (size first = 0; first < draws->count; first += PANEL) {
        size own = smaller(PANEL, draws->count - first);
        float *tape = keeps_tapes ? draws->actor_tapes + first / PANEL * tape_floats(actor)
                                  : work->tape;
        float *outputs = draws->outputs + first * 2 * dims, *normal = draws->noise + first * dims;
        to_panel(tape, features + first * actor->inputs, own, actor->inputs);
        forward_panel(actor, actor->weights, tape, own, outputs);
        to_panel(normal, noise + first * dims, own, dims);
        clear_panel(draws->log_prob + first, 1);
        EACH_VECTOR(at, dims, own) {
            vec log_std = load(outputs + dims * PANEL + at), e = load(normal + at);
            log_std = clamp(log_std, task->lowest_log_std, task->highest_log_std);
            vec raw = load(outputs + at) + vec_exp(log_std) * e, far = absolute(raw);
            /* -log(1 - tanh(x)^2), in a form that stays finite for large x. */
            vec squeeze = 2 * (far + small_log1p(vec_exp(-2 * far)) - 0.693147181f);
            float *log_prob = draws->log_prob + first + at % PANEL;
            store(log_prob, load(log_prob) - 0.5f * e * e - HALF_LOG_2PI - log_std + squeeze);
            store(draws->action + first * dims + at, vec_tanh(raw));
        }
    }
}

/* One panel's values of the drawn actions. Any probabilities are left in `work->outputs`. */
static void value_draws(const SacTask *task, const Mlp *critic, const float *weights,
                        const float *features, const Draws *draws, size first, float *values,
                        Workspace *work) {
    size own = smaller(PANEL, draws->count - first), seen = critic->inputs - draws->dims;
    to_panel(work->tape, features + first * seen, own, seen);
    memcpy(work->tape + seen * PANEL, draws->action + first * draws->dims,
           sizeof(float) * draws->dims * PANEL);
    bool is_plain = task->support.atoms == 1;
    forward_panel(critic, weights, work->tape, own, is_plain ? values : work->outputs);
    if (!is_plain) softmax_over_atoms(task->support, work->outputs, own, values, NULL);
}

/* Turns the next observations' distributions in `draws->returns` into the targets. */
static void project_targets(const SacTask *task, Draws *draws, float alpha, Workspace *work) {
    const Transitions *steps = &task->steps;
    size atoms = task->support.atoms;
    for (size first = 0; first < draws->count; first += PANEL) {
        float *targets = draws->returns + first * atoms;
        memcpy(work->outputs, targets, sizeof(float) * atoms * PANEL);
        clear_panel(targets, atoms);
        for (size i = 0; i < smaller(PANEL, draws->count - first); i++) {
            size at = first + i;
            float shift = td_target(steps, at, -alpha * draws->log_prob[at]);
            float factor = steps->terminated[at] ? 0 : steps->discount[at * steps->discount_step];
            float missed = project(task->support, work->outputs + i, shift, factor, targets + i);
            *task->outside += missed / draws->count;
        }
    }
}

/* Leaves the critics' targets in `draws->value`, or in `draws->returns`. */
static void soft_targets(const SacTask *task, Draws *draws, float alpha, Workspace *work) {
    size atoms = task->support.atoms;
    bool blends = task->target_pessimism < 1;
    float *mean = atoms > 1 ? draws->mean_returns : draws->mean_value;
    draw_actions(task, task->actor_next_features, task->next_noise, draws, false, work);
    for (size n = 0; n < task->target_count; n++) {
        const Mlp *critic = task->critics + (task->targets ? task->targets[n] : n);
        for (size first = 0; first < draws->count; first += PANEL) {
            size own = smaller(PANEL, draws->count - first);
            float values[PANEL], *lowest = draws->value + first;
            value_draws(task, critic, critic->target, task->critic_next_features, draws, first,
                        values, work);
            if (blends)
                add_to_mean(mean + first * atoms, atoms > 1 ? work->outputs : values, atoms, own, n,
                            task->target_count);
            for (size i = 0; i < own; i++) {
                if (n && !(values[i] < lowest[i]) && !isnan(values[i])) continue;
                lowest[i] = values[i];
                for (size at = i; atoms > 1 && at < atoms * PANEL; at += PANEL)
                    draws->returns[first * atoms + at] = work->outputs[at];
            }
        }
    }
    if (blends)
        blend(atoms > 1 ? draws->returns : draws->value, mean, atoms, draws->count,
              task->target_pessimism);
    if (atoms > 1) project_targets(task, draws, alpha, work);
    for (size i = 0; atoms == 1 && i < draws->count; i++)
        draws->value[i] = td_target(&task->steps, i, draws->value[i] - alpha * draws->log_prob[i]);
}

INLINE void report_error(const Transitions *steps, size sample, float error) {
    if (is_higher(fabsf(error), steps->td_error[sample])) steps->td_error[sample] = fabsf(error);
}

/* Like the next, it gives the loss of a panel's outputs, and leaves their gradient in `work`. */
static double squared_errors(const SacTask *task, const Draws *draws, size first, Workspace *work) {
    const Transitions *steps = &task->steps;
    double total = 0;
    clear_panel(work->gradient, 1);
    for (size i = 0; i < smaller(PANEL, draws->count - first); i++) {
        float error = work->outputs[i] - draws->value[first + i];
        float share = share_of(steps->weight, first + i, steps->count);
        total += share * error * error;
        work->gradient[i] = 2 * share * error;
        if (steps->td_error) report_error(steps, first + i, error);
    }
    return total;
}

static double cross_entropies(const SacTask *task, const Draws *draws, size first,
                              Workspace *work) {
    const Transitions *steps = &task->steps;
    size own = smaller(PANEL, draws->count - first), atoms = task->support.atoms;
    const float *targets = draws->returns + first * atoms;
    float matched[PANEL] = {0}, shares[PANEL] = {0}, means[PANEL], log_totals[PANEL];
    EACH_VECTOR(at, atoms, own) {
        float *sum = matched + at % PANEL;
        store(sum, load(sum) + load(targets + at) * load(work->outputs + at));
    }
    softmax_over_atoms(task->support, work->outputs, own, means, log_totals);
    double total = 0;
    for (size i = 0; i < own; i++) {
        float error = log_totals[i] - matched[i];
        shares[i] = share_of(steps->weight, first + i, steps->count);
        total += shares[i] * error;
        if (steps->td_error) report_error(steps, first + i, error - entropy_of(targets + i, atoms));
    }
    EACH_VECTOR(at, atoms, own) {
        vec error = load(work->outputs + at) - load(targets + at);
        store(work->gradient + at, load(shares + at % PANEL) * error);
    }
    return total;
}

static double fit_critic(const SacTask *task, const Mlp *critic, const Draws *draws,
                         Workspace *work) {
    size dims = draws->dims, seen = critic->inputs - dims;
    double total = 0;
    for (size first = 0; first < draws->count; first += PANEL) {
        size own = smaller(PANEL, draws->count - first);
        to_panel(work->tape, task->critic_features + first * seen, own, seen);
        to_panel(work->tape + seen * PANEL, task->action + first * dims, own, dims);
        forward_panel(critic, critic->weights, work->tape, own, work->outputs);
        total += task->support.atoms > 1 ? cross_entropies(task, draws, first, work)
                                         : squared_errors(task, draws, first, work);
        backward_panel(critic, work->tape, own, critic->gradient, NULL, 0, work);
    }
    return total;
}

INLINE void keep_lower(float *held, vec own, ivec is_lower, bool is_first) {
    store(held, is_first ? own : where(is_lower, own, load(held)));
}

/* After `value_draws`: the gradient of the values. */
static void slope_in_outputs(Support support, const float *values, size count, Workspace *work) {
    float is_sample[PANEL];
    for (size i = 0; i < PANEL; i++) is_sample[i] = i < count;
    EACH_VECTOR(at, support.atoms, count) {
        vec slope = load(is_sample + at % PANEL);
        if (support.atoms > 1) {
            vec above_mean = atom_at(support, at / PANEL) - load(values + at % PANEL);
            slope *= load(work->outputs + at) * above_mean;
        }
        store(work->gradient + at, slope);
    }
}

/* The critics' joint value of the drawn actions, and its slope in them. */
static void judge_draws(const SacTask *task, Draws *draws, Workspace *work) {
    size dims = draws->dims, critics = task->critic_count;
    bool blends = task->actor_pessimism < 1;
    for (size n = 0; n < critics; n++) {
        const Mlp *critic = task->critics + n;
        for (size first = 0; first < draws->count; first += PANEL) {
            size own = smaller(PANEL, draws->count - first);
            float values[PANEL];
            value_draws(task, critic, critic->weights, task->critic_features, draws, first, values,
                        work);
            slope_in_outputs(task->support, values, own, work);
            backward_panel(critic, work->tape, own, NULL, draws->own_slope, dims, work);
            for (size i = 0; i < own; i += LANES) {
                float *value = draws->value + first + i, *slope = draws->slope + first * dims + i;
                vec own_value = load(values + i);
                ivec is_lower = (own_value < load(value)) | (own_value != own_value);
                keep_lower(value, own_value, is_lower, !n);
                for (size at = 0; at < dims * PANEL; at += PANEL)
                    keep_lower(slope + at, load(draws->own_slope + at + i), is_lower, !n);
            }
            if (!blends) continue;
            add_to_mean(draws->mean_value + first, values, 1, own, n, critics);
            add_to_mean(draws->mean_slope + first * dims, draws->own_slope, dims, own, n, critics);
        }
    }
    if (!blends) return;
    blend(draws->value, draws->mean_value, 1, draws->count, task->actor_pessimism);
    blend(draws->slope, draws->mean_slope, dims, draws->count, task->actor_pessimism);
}

static void fit_actor(const SacTask *task, Draws *draws, float alpha, float *terms,
                      Workspace *work) {
    const Mlp *actor = task->actor;
    size dims = draws->dims;
    draw_actions(task, task->actor_features, task->noise, draws, true, work);
    judge_draws(task, draws, work);
    double loss = 0, entropy = 0, mean_weight = 0;
    for (size first = 0; first < draws->count; first += PANEL) {
        size own = smaller(PANEL, draws->count - first);
        float shares[PANEL] = {0};
        for (size i = 0; i < own; i++) {
            shares[i] = share_of(task->steps.weight, first + i, task->steps.count);
            loss += shares[i] * (alpha * draws->log_prob[first + i] - draws->value[first + i]);
            entropy -= shares[i] * draws->log_prob[first + i];
            mean_weight += shares[i];
        }
        EACH_VECTOR(at, dims, own) {
            size entry = first * dims + at;
            vec share = load(shares + at % PANEL), action = load(draws->action + entry);
            vec slope = load(draws->slope + entry) * (1 - action * action);
            vec by_raw = share * (2 * alpha * action - slope);
            vec given = load(draws->outputs + first * 2 * dims + dims * PANEL + at);
            vec log_std = clamp(given, task->lowest_log_std, task->highest_log_std);
            vec by_log_std = by_raw * vec_exp(log_std) * load(draws->noise + entry) - share * alpha;
            store(work->gradient + at, by_raw);
            store(work->gradient + dims * PANEL + at, where(given == log_std, by_log_std, splat(0)));
        }
        const float *tape = draws->actor_tapes + first / PANEL * tape_floats(actor);
        backward_panel(actor, tape, own, actor->gradient, NULL, 0, work);
    }
    if (task->is_prioritized) entropy /= fmax(mean_weight, 1e-30);
    *task->log_alpha_gradient = entropy - task->target_entropy * dims;
    terms[SAC_ACTOR] = loss;
    terms[SAC_ALPHA_LOSS] = task->log_alpha * *task->log_alpha_gradient;
    terms[SAC_ALPHA] = alpha;
    terms[SAC_ENTROPY] = entropy;
}

static bool sac(const SacTask *task, float *terms) {
    size count = needed(&task->steps), dims = task->actor->outputs / 2;
    size lanes = round_up(count, PANEL), tapes = panels_for(count) * tape_floats(task->actor);
    Workspace work;
    size atoms = task->support.atoms;
    size extra = lanes * (3 + 6 * dims + 2 * atoms) + dims * PANEL;
    if (task->actor_learns) extra += tapes;
    if (!open_workspace(&work, task->actor, task->critics, extra)) return false;
    Draws draws = {.count = count, .dims = dims, .log_prob = work.extra};
    draws.value = draws.log_prob + lanes;
    draws.action = draws.value + lanes;
    draws.slope = draws.action + lanes * dims;
    draws.outputs = draws.slope + lanes * dims;
    draws.noise = draws.outputs + lanes * 2 * dims;
    draws.own_slope = draws.noise + lanes * dims;
    draws.returns = draws.own_slope + dims * PANEL;
    draws.mean_value = draws.returns + lanes * atoms;
    draws.mean_slope = draws.mean_value + lanes;
    draws.mean_returns = draws.mean_slope + lanes * dims;
    draws.actor_tapes = draws.mean_returns + lanes * atoms;

    float alpha = expf(task->log_alpha);
    soft_targets(task, &draws, alpha, &work);
    double loss = 0;
    for (size n = 0; n < task->critic_count; n++)
        loss += fit_critic(task, task->critics + n, &draws, &work);
    terms[SAC_QVALUE] = loss;
    if (task->actor_learns) fit_actor(task, &draws, alpha, terms, &work);
    free(work.allocated);
    return true;
}
