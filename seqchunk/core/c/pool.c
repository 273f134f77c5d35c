/* Threads that work through jobs in order, a few extents at a time. They never touch Python.
 *
 * Loads bring frames into buffers, and fills make batches. A fill is queued right behind the last
 * load that it needs, ahead of those that were started early, and begins once no load is before it. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <time.h>

#include "core.h"

/* A thread takes extents for about this much output at a time. */
enum { BYTES_TAKEN = 1 << 17, STACK_BYTES = 1 << 20 };

void pool_init(Pool *pool)
{
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->work_came, NULL);
    pthread_cond_init(&pool->job_ended, NULL);
}

static bool has_work(const Job *job) { return job->part < job->part_count; }

static bool has_ended(const Job *job) { return !has_work(job) && !job->busy; }

static void take_off_the_queue(Pool *pool, Job *job)
{
    for (Job **link = &pool->queue; *link; link = &(*link)->next)
        if (*link == job) {
            *link = job->next;
            break;
        }
    pthread_cond_broadcast(&pool->job_ended);
    if (job->is_load)
        pthread_cond_broadcast(&pool->work_came);
}

/* Gives the first job that can be worked on, or NULL. Whoever waits for a job prefers that one, and
 * takes none behind it. */
static Job *next_job(Pool *pool, Job *awaited)
{
    Job *first = NULL;
    bool follows_a_load = false;
    for (Job *job = pool->queue; job && (awaited || !first); job = job->next) {
        bool can_go_on = has_work(job) && (job->is_load || !follows_a_load);
        if (job == awaited)
            return can_go_on ? job : first;
        if (can_go_on && !first)
            first = job;
        follows_a_load |= job->is_load;
    }
    return first;
}

/* A decode is enough work by itself. */
static int64_t extents_to_take(const Part *part)
{
    int64_t all = part->stop - part->first;
    if (part->table->decodes)
        return 1;
    int64_t count = part->out.size > BYTES_TAKEN ? all * BYTES_TAKEN / part->out.size : all;
    return count ? count : 1;
}

/* Executes the job's next extents. The lock is held before and after, but not meanwhile. */
static void work_on(Pool *pool, Job *job)
{
    Part taken = job->parts[job->part];
    int64_t all = taken.stop - taken.first;
    int64_t count = extents_to_take(&taken);
    taken.first += job->extent;
    job->extent += count;
    if (job->extent < all) {
        taken.stop += job->extent - all;
    } else {
        job->extent = 0;
        job->part++;
    }
    job->busy++;
    pthread_mutex_unlock(&pool->lock);
    int64_t failed = execute(&taken, true);
    pthread_mutex_lock(&pool->lock);
    job->failed += failed;
    job->busy--;
    if (has_ended(job))
        take_off_the_queue(pool, job);
}

static void *serve(void *argument)
{
    Pool *pool = argument;
#ifdef SCHED_BATCH
    /* Or else, on being woken, it would take the core of the training loop that woke it. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
#endif
    pthread_mutex_lock(&pool->lock);
    while (!pool->closed) {
        Job *job = next_job(pool, NULL);
        if (job)
            work_on(pool, job);
        else
            pthread_cond_wait(&pool->work_came, &pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

/* If the system gives fewer threads, whoever waits for a job does more of it. */
void pool_grow(Pool *pool, int threads)
{
    /* The new threads inherit this mask, so that Ctrl-C goes to one of Python's. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    pthread_attr_t options;
    pthread_attr_init(&options);
    pthread_attr_setstacksize(&options, STACK_BYTES);
    pthread_mutex_lock(&pool->lock);
    while (!pool->closed && pool->thread_count < threads && pool->thread_count < MOST_THREADS
           && pthread_create(&pool->threads[pool->thread_count], &options, serve, pool) == 0)
        pool->thread_count++;
    pthread_mutex_unlock(&pool->lock);
    pthread_attr_destroy(&options);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static bool goes_before(const Job *job, const Job *other)
{
    if (job->loads_before != other->loads_before)
        return job->loads_before < other->loads_before;
    return !job->is_load && other->is_load;
}

void pool_submit(Pool *pool, Job *job)
{
    pthread_mutex_lock(&pool->lock);
    Job **link = &pool->queue;
    while (*link && !goes_before(job, *link))
        link = &(*link)->next;
    if (has_work(job)) {
        job->next = *link;
        *link = job;
    }
    pthread_mutex_unlock(&pool->lock);
    pthread_cond_broadcast(&pool->work_came);
}

bool pool_has_ended(Pool *pool, const Job *job)
{
    pthread_mutex_lock(&pool->lock);
    bool ended = has_ended(job);
    pthread_mutex_unlock(&pool->lock);
    return ended;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

/* Waits for about so long at most, and tells whether the job has ended. The thread works on it or on
 * those before it if it `helps`, or if no other could. */
bool pool_wait(Pool *pool, Job *job, double seconds, bool helps)
{
    double end = now() + seconds;
    struct timespec deadline = {(time_t)end, (long)((end - (double)(time_t)end) * 1e9)};
    pthread_mutex_lock(&pool->lock);
    while (!has_ended(job)) {
        Job *next = helps || !pool->thread_count ? next_job(pool, job) : NULL;
        if (next)
            work_on(pool, next);
        else
            pthread_cond_timedwait(&pool->job_ended, &pool->lock, &deadline);
        if (now() >= end)
            break;
    }
    pthread_mutex_unlock(&pool->lock);
    return pool_has_ended(pool, job);
}

/* Afterwards no thread touches the job or its buffers. */
void pool_cancel(Pool *pool, Job *job)
{
    pthread_mutex_lock(&pool->lock);
    job->part = job->part_count;
    while (job->busy)
        pthread_cond_wait(&pool->job_ended, &pool->lock);
    take_off_the_queue(pool, job);
    pthread_mutex_unlock(&pool->lock);
}

void pool_close(Pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    int threads = pool->thread_count;
    pool->closed = true;
    pool->thread_count = 0;
    pthread_cond_broadcast(&pool->work_came);
    pthread_mutex_unlock(&pool->lock);
    for (int n = 0; n < threads; n++)
        pthread_join(pool->threads[n], NULL);
}
