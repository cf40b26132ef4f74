/* The losses: each reads all members' arrays, and gives the kernel one active member's rows. */
#include <math.h>
#include <string.h>

#include "calls.h"

typedef struct {
    size members, count, samples;
    const bool *active;
    const float *weight;
    float *terms; /* [term, member] */
} Batch;

static Batch read_batch(Call *call, int terms) {
    Batch batch = {.members = whole(call, "members"), .count = whole(call, "count")};
    batch.samples = batch.members * batch.count;
    batch.active = array(call, "active", BOOL, OPTIONAL, batch.members);
    batch.weight = array(call, "weight", FLOAT32, OPTIONAL, batch.samples);
    batch.terms = array(call, "terms", FLOAT32, WRITTEN, terms * batch.members);
    for (size i = 0; !call->failed && i < terms * batch.members; i++) batch.terms[i] = NAN;
    return batch;
}

static bool is_active(const Batch *batch, size member) {
    return !batch->active || batch->active[member];
}

static void write_terms(Batch *batch, size member, const float *terms, int count) {
    for (int term = 0; term < count; term++)
        batch->terms[term * batch->members + member] = terms[term];
}

static float *zeroed(Call *call, const char *name, int options, size count) {
    float *values = array(call, name, FLOAT32, WRITTEN | options, count);
    return values ? memset(values, 0, sizeof(float) * count) : NULL;
}

static Transitions read_transitions(Call *call, const Batch *batch) {
    size discounts;
    Transitions all = {.count = batch->count, .weight = batch->weight};
    all.reward = array(call, "reward", FLOAT32, 0, batch->samples);
    all.terminated = array(call, "terminated", BOOL, 0, batch->samples);
    all.td_error = array(call, "td_error", FLOAT32, WRITTEN | OPTIONAL, batch->samples);
    all.discount = any_array(call, argument(call, "discount"), "discount", FLOAT32, 0, &discounts);
    all.discount_step = discounts == batch->samples;
    require(call, all.discount_step || discounts == batch->members, "discount has the wrong size");
    return all;
}

static Transitions transitions_of(Transitions all, size member) {
    all.reward += member * all.count;
    all.terminated += member * all.count;
    all.discount += all.discount_step ? member * all.count : member;
    all.weight = ROW(all.weight, member, all.count);
    all.td_error = ROW(all.td_error, member, all.count);
    return all;
}

KERNEL_CALL(dqn) {
    Call *call = &(Call){keywords};
    Batch batch = read_batch(call, 1);
    Transitions steps = read_transitions(call, &batch);
    Networks q = networks(call, "q", batch.members, true, true);
    size count = batch.count, inputs = count * q.inputs, actions;
    const float *features = scaled(call, "features", batch.members, count, q.inputs);
    const float *next_features = scaled(call, "next_features", batch.members, count, q.inputs);
    const int64_t *action = indices(call, argument(call, "action"), "action", q.outputs, &actions);
    const bool *legal = array(call, "next_legal", BOOL, OPTIONAL, batch.samples * q.outputs);
    bool double_q = flag(call, "double_q"), huber = flag(call, "huber");
    require(call, actions == batch.samples && q.copies == 1, "action or q has the wrong size");
    for (size m = 0; m < batch.members && !call->failed; m++) {
        if (!is_active(&batch, m)) continue;
        DqnTask task = {
            .steps = transitions_of(steps, m), .q = q.mlps + m,
            .features = features + m * inputs, .next_features = next_features + m * inputs,
            .action = action + m * count, .next_legal = ROW(legal, m, count * q.outputs),
            .double_q = double_q, .huber = huber,
        };
        require_memory(call, kernels->dqn(&task, batch.terms + m));
    }
    return finish(call);
}

/* What is the same for all members, and their first rows. */
static PpoTask read_actions(Call *call, const Batch *batch, size outputs) {
    PpoTask task = {.count = batch->count, .continuous = whole(call, "continuous")};
    size options = 0, given;
    task.option_counts = indices(call, argument(call, "option_counts"), "option_counts",
                                 outputs + 1, &task.choices);
    task.chosen = indices(call, argument(call, "chosen"), "action", outputs, &given);
    require(call, given == batch->samples * task.choices, "action has the wrong size");
    for (size choice = 0; choice < task.choices && !call->failed; choice++) {
        options += task.option_counts[choice];
        for (size at = choice; at < given; at += task.choices)
            require(call, task.chosen[at] < task.option_counts[choice], "action is out of range");
    }
    require(call, task.continuous + options == outputs, "the actor has the wrong outputs");
    task.numbers = scaled(call, "numbers", batch->members, batch->count, task.continuous);
    task.legal = array(call, "legal", BOOL, OPTIONAL, batch->samples * options);
    task.log_radius = number(call, "log_radius");
    return task;
}

KERNEL_CALL(ppo) {
    Call *call = &(Call){keywords};
    Batch batch = read_batch(call, PPO_TERMS);
    size members = batch.members, count = batch.count, samples = batch.samples, log_stds;
    Networks actor = networks(call, "actor", members, false, true);
    Networks critic = networks(call, "critic", members, false, true);
    PpoTask first = read_actions(call, &batch, actor.outputs);
    const float *for_actor = scaled(call, "actor_features", members, count, actor.inputs);
    const float *for_critic = scaled(call, "critic_features", members, count, critic.inputs);
    const float *old_log_prob = array(call, "old_log_prob", FLOAT32, 0, samples);
    const float *advantage = array(call, "advantage", FLOAT32, 0, samples);
    const float *value_target = array(call, "value_target", FLOAT32, 0, samples);
    const float *log_std =
        any_array(call, argument(call, "log_std"), "log_std", FLOAT32, 0, &log_stds);
    float *log_std_gradient = zeroed(call, "log_std_gradient", 0, log_stds);
    const double *clip_epsilon = numbers(call, "clip_epsilon", members);
    const double *entropy_coeff = numbers(call, "entropy_coeff", members);
    const double *critic_coeff = numbers(call, "critic_coeff", members);
    require(call, actor.copies == 1 && critic.copies == 1 && critic.outputs == 1 &&
                      log_stds >= members * first.continuous, "a network has the wrong size");
    for (size m = 0; m < members && !call->failed; m++) {
        if (!is_active(&batch, m)) continue;
        PpoTask task = first;
        task.actor = actor.mlps + m;
        task.critic = critic.mlps + m;
        task.actor_features = for_actor + m * count * actor.inputs;
        task.critic_features = for_critic + m * count * critic.inputs;
        task.numbers += m * count * task.continuous;
        task.chosen += m * count * task.choices;
        task.legal = ROW(task.legal, m, count * (actor.outputs - task.continuous));
        task.old_log_prob = old_log_prob + m * count;
        task.advantage = advantage + m * count;
        task.value_target = value_target + m * count;
        task.weight = ROW(batch.weight, m, count);
        task.log_std = log_std + m * (log_stds / members);
        task.log_std_gradient = log_std_gradient + m * (log_stds / members);
        task.clip_epsilon = clip_epsilon[m];
        task.entropy_coeff = entropy_coeff[m];
        task.critic_coeff = critic_coeff[m];
        float terms[PPO_TERMS];
        require_memory(call, kernels->ppo(&task, terms));
        write_terms(&batch, m, terms, PPO_TERMS);
    }
    return finish(call);
}

KERNEL_CALL(sac) {
    Call *call = &(Call){keywords};
    Batch batch = read_batch(call, SAC_TERMS);
    Transitions steps = read_transitions(call, &batch);
    size members = batch.members, count = batch.count, samples = batch.samples;
    const bool *due = array(call, "actor_due", BOOL, 0, members);
    bool any_due = false;
    for (size m = 0; m < members && !call->failed; m++) any_due |= due[m];
    Networks actor = networks(call, "actor", members, false, any_due);
    Networks critics = networks(call, "critics", members, true, true);
    size dims = actor.outputs / 2, seen = critics.inputs - dims, log_alphas, chosen = 0;
    require(call, actor.copies == 1 && actor.outputs == 2 * dims && seen >= 0,
            "a network has the wrong size");
    float *outside = zeroed(call, "outside", critics.outputs > 1 ? 0 : OPTIONAL, members);
    const float *for_actor = scaled(call, "actor_features", members, count, actor.inputs);
    const float *for_next = scaled(call, "actor_next_features", members, count, actor.inputs);
    const float *for_critics = scaled(call, "critic_features", members, count, seen);
    const float *for_targets = scaled(call, "critic_next_features", members, count, seen);
    const float *action = scaled(call, "action", members, count, dims);
    const float *noise = array(call, "noise", FLOAT32, 0, 2 * samples * dims);
    const float *log_alpha =
        any_array(call, argument(call, "log_alpha"), "log_alpha", FLOAT32, 0, &log_alphas);
    float *log_alpha_gradient = zeroed(call, "log_alpha_gradient", any_due ? 0 : OPTIONAL, log_alphas);
    const double *target_entropy = numbers(call, "target_entropy", members);
    const double *pessimism = numbers(call, "pessimism", members);
    bool actor_takes_mean = flag(call, "actor_takes_mean");
    PyObject *subset = argument(call, "targets");
    const int64_t *targets =
        subset == Py_None ? NULL : indices(call, subset, "targets", critics.copies, &chosen);
    require(call, log_alphas >= members && (!targets || chosen >= members), "a row is missing");
    SacTask task = {
        .support = {critics.outputs, number(call, "v_min"), number(call, "v_max")},
        .critic_count = critics.copies,
        .lowest_log_std = number(call, "lowest_log_std"),
        .highest_log_std = number(call, "highest_log_std"),
        .is_prioritized = steps.td_error,
    };
    for (size m = 0; m < members && !call->failed; m++) {
        if (!is_active(&batch, m)) continue;
        task.steps = transitions_of(steps, m);
        task.actor = actor.mlps + m;
        task.critics = critics.mlps + m * critics.copies;
        task.target_count = targets ? chosen / members : critics.copies;
        task.targets = ROW(targets, m, task.target_count);
        task.actor_features = for_actor + m * count * actor.inputs;
        task.actor_next_features = for_next + m * count * actor.inputs;
        task.critic_features = for_critics + m * count * seen;
        task.critic_next_features = for_targets + m * count * seen;
        task.action = action + m * count * dims;
        task.next_noise = noise + m * count * dims;
        task.noise = task.next_noise + samples * dims;
        task.log_alpha = log_alpha[m * (log_alphas / members)];
        task.log_alpha_gradient = ROW(log_alpha_gradient, m, log_alphas / members);
        task.target_entropy = target_entropy[m];
        task.target_pessimism = pessimism[m];
        task.actor_pessimism = actor_takes_mean ? 0 : pessimism[m];
        task.outside = ROW(outside, m, 1);
        task.actor_learns = due[m];
        float terms[SAC_TERMS];
        require_memory(call, kernels->sac(&task, terms));
        write_terms(&batch, m, terms, due[m] ? SAC_TERMS : 1);
    }
    return finish(call);
}
