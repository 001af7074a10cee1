/* This is a fake libnvidia-ml.so.1. All its state is in small files under $LAB_NVML; see hardware.py.
 *
 * A file `fail.<Function>`, at the top or in a GPU's directory, makes that function return the code in it.
 * `fail.all` does that for every function that can fail, as on a GPU that is lost (15) or needs a reset (16).
 * The code -1 makes the function hang, and -2 kills the process.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, TOO_SMALL = 7, NOT_LOADED = 9, MISMATCH = 18 };
enum { IN_USE = 19, NO_ROOM = 23, WRONG_VERSION = 25 };
enum { SYSTEM = -1, SLOTS = 8 };

/* A handle is 1 + 16 * GPU + slot, where an instance's slot is the first of the memory slices that it takes. */
typedef uintptr_t Handle;
#define GPU(handle) ((int)(((handle) - 1) / 16))
#define SLOT(handle) ((int)(((handle) - 1) % 16))

static const char *path(int gpu, const char *name, int suffix) {
    static char text[4096];
    int length = snprintf(text, sizeof text, "%s/", getenv("LAB_NVML") ?: "/var/lib/lab/nvml");
    if (gpu != SYSTEM) length += snprintf(text + length, sizeof text - length, "gpu%d/", gpu);
    snprintf(text + length, sizeof text - length, suffix < 0 ? "%s" : "%s.%d", name, suffix);
    return text;
}

static long long number_at(const char *file, long long fallback) {
    FILE *stream = fopen(file, "r");
    if (!stream) return fallback;
    if (fscanf(stream, "%lli", &fallback) != 1) abort();
    fclose(stream);
    return fallback;
}

static long long number(int gpu, const char *name, long long fallback) {
    return number_at(path(gpu, name, -1), fallback);
}

static void store(const char *file, int value) {
    FILE *stream = fopen(file, "w");
    fprintf(stream, "%d", value);
    fclose(stream);
}

static int text(int gpu, const char *name, char *buffer, unsigned size) {
    FILE *stream = fopen(path(gpu, name, -1), "r");
    if (!stream) return UNSUPPORTED;
    buffer[fread(buffer, 1, size - 1, stream)] = 0;
    fclose(stream);
    return OK;
}

static int fault(int gpu, const char *function) {
    char name[128];
    snprintf(name, sizeof name, "fail.%s", function + strlen("nvml"));
    int code = number(gpu, name, number(gpu, "fail.all", OK));
    while (code == -1) pause();
    if (code == -2) raise(SIGKILL);
    return code;
}

#define ENTER(gpu) do { int code = fault(gpu, __func__); if (code) return code; } while (0)
#define TEXT(function, name) \
    int function(Handle d, char *buffer, unsigned size) { ENTER(GPU(d)); return text(GPU(d), name, buffer, size); }

/* When it is built for a package, the library has a VERSION and needs a loaded module of that version. */
static int check_module_version(void) {
#ifdef VERSION
    char loaded[32] = "";
    if (text(SYSTEM, "driver_version", loaded, sizeof loaded)) return NOT_LOADED;
    if (strcmp(loaded, VERSION)) return MISMATCH;
#endif
    return OK;
}

/* The same file serves as libcuda.so.1. */
int cuInit(unsigned flags) {
    if (check_module_version()) return 803;
    return number(SYSTEM, "cuda_error", number(SYSTEM, "needs_fabric", 0) ? 802 : OK);
}

int nvmlInitWithFlags(unsigned flags) { ENTER(SYSTEM); return check_module_version(); }
int nvmlShutdown(void) { ENTER(SYSTEM); return OK; }
const char *nvmlErrorString(int code) { return code == IN_USE ? "In use by another client" : "Some error"; }
int nvmlSystemGetDriverVersion(char *buffer, unsigned size) { return text(SYSTEM, "driver_version", buffer, size); }
int nvmlSystemGetNVMLVersion(char *buffer, unsigned size) { return text(SYSTEM, "version", buffer, size); }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = number(SYSTEM, "cuda_version", 0); return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = number(SYSTEM, "count", 0); return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *d) { ENTER(index); *d = 1 + 16 * index; return OK; }

TEXT(nvmlDeviceGetName, "name")
TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetSerial, "serial")
TEXT(nvmlDeviceGetVbiosVersion, "vbios")

int nvmlDeviceGetArchitecture(Handle d, unsigned *value) { *value = number(GPU(d), "architecture", 0); return OK; }
int nvmlDeviceGetCudaComputeCapability(Handle d, int *major, int *minor) { *major = 9; *minor = 0; return OK; }
int nvmlDeviceGetPersistenceMode(Handle d, unsigned *mode) { *mode = 1; return OK; }

typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
int nvmlDeviceGetPciInfo_v3(Handle d, Pci *pci) {
    pci->id = number(GPU(d), "pci_id", 0);
    return text(GPU(d), "bus_id", pci->bus_id, sizeof pci->bus_id);
}

/* The first version counts the driver's reserve as used. */
typedef struct { uint64_t total, free, used; } Memory;
int nvmlDeviceGetMemoryInfo(Handle d, Memory *memory) {
    ENTER(GPU(d));
    memory->total = number(GPU(d), "memory_total", 80LL << 30);
    memory->free = number(GPU(d), "memory_free", 77LL << 30);
    memory->used = memory->total - memory->free;
    return OK;
}

typedef struct { unsigned version; uint64_t total, reserved, free, used; } MemoryV2;
int nvmlDeviceGetMemoryInfo_v2(Handle d, MemoryV2 *memory) {
    ENTER(GPU(d));
    Memory first;
    int code = nvmlDeviceGetMemoryInfo(d, &first);
    if (code) return code;
    memory->total = first.total, memory->free = first.free;
    memory->reserved = number(GPU(d), "memory_reserved", 2LL << 30);
    memory->used = first.used - memory->reserved;
    return OK;
}

int nvmlDeviceGetEccMode(Handle d, unsigned *now, unsigned *pending) { ENTER(GPU(d)); *now = *pending = 1; return OK; }
int nvmlDeviceGetTotalEccErrors(Handle d, unsigned kind, unsigned counter, uint64_t *count) {
    *count = number(GPU(d), kind ? "uncorrected" : "corrected", 0);
    return OK;
}

int nvmlDeviceGetRemappedRows(Handle d, unsigned *correctable, unsigned *uncorrectable, unsigned *pending, unsigned *failed) {
    ENTER(GPU(d));
    *correctable = 0, *uncorrectable = *pending = number(GPU(d), "rows_pending", 0);
    *failed = number(GPU(d), "rows_failed", 0);
    return OK;
}

int nvmlDeviceGetNvLinkState(Handle d, unsigned link, unsigned *is_active) {
    unsigned links = number(GPU(d), "links", 0);
    *is_active = link >= number(GPU(d), "links_down", 0);
    return !links ? UNSUPPORTED : link < links ? OK : INVALID;
}

typedef struct { unsigned char cluster[16]; unsigned status, clique, state; } Fabric;
int nvmlDeviceGetGpuFabricInfo(Handle d, Fabric *fabric) {
    memset(fabric->cluster, number(GPU(d), "cluster", 0), sizeof fabric->cluster);
    fabric->status = number(GPU(d), "fabric_status", OK), fabric->clique = 7;
    fabric->state = number(GPU(d), "fabric_state", 0);
    return OK;
}

/* A driver knows the versions of this structure up to `fabric_api`. The 535 branch lacks the function. */
#ifndef BRANCH_535
typedef struct { unsigned version; Fabric fabric; unsigned health_mask; unsigned char health; } FabricV;
int nvmlDeviceGetGpuFabricInfoV(Handle d, FabricV *info) {
    unsigned version = info->version >> 24;
    if (version < 2 || version > number(SYSTEM, "fabric_api", 3)) return WRONG_VERSION;
    if (version == 3) info->health = number(GPU(d), "fabric_health", 1);
    return nvmlDeviceGetGpuFabricInfo(d, &info->fabric);
}
#endif

typedef struct { unsigned id, scope; int64_t time, latency; unsigned type, code; uint64_t value; } Field;
int nvmlDeviceGetFieldValues(Handle d, int count, Field *field) {
    ENTER(GPU(d));
    long long action = number(GPU(d), "recovery_action", -1);
    field->code = field->id == 230 && action >= 0 ? OK : UNSUPPORTED, field->value = action;
    return OK;
}

static int process_on(int gpu) {
    int pid = number(gpu, "pid", 0);
    return pid && kill(pid, 0) == 0 ? pid : 0;
}

typedef struct { unsigned pid; uint64_t memory; unsigned gpu_instance, compute_instance; } Process;
int nvmlDeviceGetComputeRunningProcesses_v3(Handle d, unsigned *count, Process *list) {
    int pid = process_on(GPU(d)), room = *count;
    *count = pid != 0;
    if (pid && !room) return TOO_SMALL;
    if (pid) *list = (Process){pid, 1ULL << 30};
    return OK;
}

int nvmlDeviceGetMigMode(Handle d, unsigned *now, unsigned *pending) {
    if (number(GPU(d), "mig", -1) < 0) return UNSUPPORTED;
    *now = number(GPU(d), "mig", 0), *pending = number(GPU(d), "mig_pending", *now);
    return OK;
}

/* On a test host, a GPU before Hopper needs a reset for a new MIG mode, which the module nvidia_drm prevents. */
static int is_reset_blocked(int gpu) {
#ifdef VERSION
    return number(gpu, "architecture", 0) < 9 && access("/sys/module/nvidia_drm", F_OK) == 0;
#endif
    return 0;
}

/* `mig_activation` holds the code that keeps a new mode pending: the GPU is in use, or it needs a reset. */
int nvmlDeviceSetMigMode(Handle d, unsigned mode, unsigned *status) {
    ENTER(GPU(d));
    store(path(GPU(d), "mig_pending", -1), mode);
    int is_busy = process_on(GPU(d)) || is_reset_blocked(GPU(d));
    *status = mode == number(GPU(d), "mig", 0) ? OK : is_busy ? IN_USE : number(GPU(d), "mig_activation", OK);
    if (*status == OK) store(path(GPU(d), "mig", -1), mode);
    return OK;
}

/* These are the profiles of an H100 with 80 GB. `starts` has a bit for each slot at which an instance can begin. */
static const struct { unsigned number, id, slices, memory, most, starts; const char *name; } PROFILES[] = {
    {0, 19, 1, 1, 7, 0x7f, "1g.10gb"}, {1, 14, 2, 2, 3, 0x15, "2g.20gb"}, {2, 9, 3, 4, 2, 0x11, "3g.40gb"},
    {3, 5, 4, 4, 1, 0x01, "4g.40gb"},  {4, 0, 7, 8, 1, 0x01, "7g.80gb"},  {9, 15, 1, 2, 4, 0x55, "1g.20gb"},
};
enum { PROFILE_COUNT = sizeof PROFILES / sizeof *PROFILES };

static int profile_at(int gpu, int slot) { return number_at(path(gpu, "instance", slot), -1); }

typedef struct { unsigned version, id, p2p, slices, most, engines[6]; uint64_t megabytes; char name[96]; } Profile;
int nvmlDeviceGetGpuInstanceProfileInfoV(Handle d, unsigned wanted, Profile *info) {
    if (wanted > 9) return INVALID;
    for (int i = 0; i < PROFILE_COUNT && number(GPU(d), "mig", 0) == 1; i++) {
        if (PROFILES[i].number != wanted) continue;
        info->id = PROFILES[i].id, info->slices = PROFILES[i].slices, info->most = PROFILES[i].most;
        info->megabytes = 10000 * PROFILES[i].memory;
        snprintf(info->name, sizeof info->name, "MIG %s", PROFILES[i].name);
        return OK;
    }
    return UNSUPPORTED;
}

int nvmlDeviceGetGpuInstances(Handle d, unsigned id, Handle *instances, unsigned *count) {
    ENTER(GPU(d));
    *count = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        int profile = profile_at(GPU(d), slot);
        if (profile >= 0 && PROFILES[profile].id == id) instances[(*count)++] = d + slot;
    }
    return OK;
}

/* A new instance takes the first free slot, so that the order of creation matters. */
int nvmlDeviceCreateGpuInstance(Handle d, unsigned id, Handle *instance) {
    unsigned taken = 0;
    for (int slot = 0; slot < SLOTS; slot++) {
        int profile = profile_at(GPU(d), slot);
        if (profile >= 0) taken |= ((1u << PROFILES[profile].memory) - 1) << slot;
    }
    for (int i = 0; i < PROFILE_COUNT; i++) {
        for (int slot = 0; slot < SLOTS && PROFILES[i].id == id; slot++) {
            if (!(PROFILES[i].starts >> slot & 1) || taken & ((1u << PROFILES[i].memory) - 1) << slot) continue;
            store(path(GPU(d), "instance", slot), i);
            *instance = d + slot;
            return OK;
        }
    }
    return NO_ROOM;
}

int nvmlGpuInstanceDestroy(Handle instance) {
    if (access(path(GPU(instance), "compute", SLOT(instance)), F_OK) == 0) return IN_USE;
    return unlink(path(GPU(instance), "instance", SLOT(instance))) ? INVALID : OK;
}

/* A compute profile's id here is its number of slices. */
typedef struct { unsigned version, id, slices, most, multiprocessors; } ComputeProfile;
int nvmlGpuInstanceGetComputeInstanceProfileInfoV(Handle instance, unsigned wanted, unsigned engine, ComputeProfile *info) {
    unsigned room = PROFILES[profile_at(GPU(instance), SLOT(instance))].slices, slices = wanted == 4 ? 7 : wanted + 1;
    if (wanted > 4 || slices > room) return UNSUPPORTED;
    info->id = info->slices = slices, info->most = room / slices, info->multiprocessors = 16 * slices;
    return OK;
}

int nvmlGpuInstanceGetComputeInstances(Handle instance, unsigned id, Handle *found, unsigned *count) {
    *found = instance, *count = number_at(path(GPU(instance), "compute", SLOT(instance)), 0) == id;
    return OK;
}

int nvmlGpuInstanceCreateComputeInstance(Handle instance, unsigned id, Handle *made) {
    store(path(GPU(instance), "compute", SLOT(instance)), id);
    *made = instance;
    return OK;
}

int nvmlComputeInstanceDestroy(Handle instance) {
    if (process_on(GPU(instance))) return IN_USE;
    return unlink(path(GPU(instance), "compute", SLOT(instance))) ? INVALID : OK;
}
