// Several CPU threads that share a large ensemble's members, so that each one's weights stay in its core's cache.
//
// The leader trades the account. At each bar it posts the account's features, and the others answer with their members'
// shares of the values. A share that is late, the leader computes itself. So no result depends on the threads, and one
// that has lost its core holds nobody up.
#pragma once
#include "records.cuh"

#ifdef __CUDACC__

// A GPU's blocks work alone.
template <class Add>
struct Team {
    template <class... Unused>
    FOX_FN Team(const Unused&...) {}
    FOX_FN void follow() const {}
    FOX_FN void lead(int) const {}
    FOX_FN void dismiss() const {}
};

#else

#include <sched.h>

// `add(member, offset)` adds a member's share to `values`, for the account that `features` describe.
template <class Add>
struct Team {
    static constexpr int PATIENCE = 1000;  // looks at the board, which take a few microseconds
    static constexpr u32 DONE = ~0u;

    const Evaluation& e;
    int block, members;
    float *features, *values;
    Add add;

    // Row 0 has the features, and each further row a member's share. A word is a float and the number of its bar.
    u64* row(int number) const { return e.board + ((i64)block / e.team * e.board_rows + number) * e.board_words; }
    static u32 bar_of(const u64* words) { return (u32)(__atomic_load_n(words, __ATOMIC_RELAXED) >> 32); }

    static void post(u64* words, u32 bar, const float* from, int count) {
        for (int i = 0; i < count; ++i)
            __atomic_store_n(words + i, (u64)bar << 32 | float_bits(from[i]), __ATOMIC_RELAXED);
    }

    static bool fetch(const u64* words, u32 bar, float* to, int count) {
        for (int i = count - 1; i >= 0; --i) {
            const u64 word = __atomic_load_n(words + i, __ATOMIC_RELAXED);
            if (word >> 32 != bar) return false;
            to[i] = bits_float((u32)word);
        }
        return true;
    }

    void compute(int member, u32 bar) const {
        memset(values, 0, e.rules.heads * sizeof(float));
        add(member, bar - 1);
    }

    void answer(u32 bar) const {
        for (int member = block % e.team; member < members; member += e.team)
            compute(member, bar), post(row(1 + member), bar, values, e.rules.heads);
    }

    void follow() const {
        for (u32 answered = 0, looks = 1, bar; (bar = bar_of(row(0))) != DONE; ++looks) {
            if (bar != answered && fetch(row(0), bar, features, ACCOUNT_FEATURES)) answer(answered = bar), looks = 0;
            else if (looks % (16 * PATIENCE) == 0) sched_yield();
        }
    }

    // Leaves the sum of all the shares in `values`.
    void lead(int offset) const {
        const u32 bar = offset + 1;
        post(row(0), bar, features, ACCOUNT_FEATURES);
        answer(bar);
        for (int member = 0; member < members; ++member)
            for (int head = 0; head < e.rules.heads; head += 8) __builtin_prefetch(row(1 + member) + head);
        float sums[MAX_HEADS];
        for (int member = 0, patience = PATIENCE; member < members; ++member) {
            bool has_come;
            while (!(has_come = fetch(row(1 + member), bar, values, e.rules.heads)) && patience > 0) --patience;
            if (!has_come) compute(member, bar);
            for (int head = 0; head < e.rules.heads; ++head) sums[head] = (member ? sums[head] : 0.0f) + values[head];
        }
        memcpy(values, sums, e.rules.heads * sizeof(float));
    }

    void dismiss() const { __atomic_store_n(row(0), (u64)DONE << 32, __ATOMIC_RELAXED); }
};

#endif
