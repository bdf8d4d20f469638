/* Kernels that are compiled while the program runs, as CuPy's are by the real NVRTC, and launched by the driver API.
 *
 * The code in a module is ignored. Only the sizes of each kernel's arguments are read from it.
 */
#include "kernels.h"
#include <elf.h>

enum { MAX_ARGUMENTS = 32 };

typedef struct CUfunc_st {
    struct CUfunc_st *next;
    char *name;
    const Kernel *kernel;
    size_t argument_sizes[MAX_ARGUMENTS];
} Function;

typedef struct CUmod_st {
    Function *functions;
} Module;

/* A cubin is an ELF file with a section `.nv.info.NAME` for each kernel, which is a list of these records. */
typedef struct {
    uint8_t format, attribute;
    uint16_t value; /* in the format SIZED, the number of bytes that follow */
} Record;

typedef struct {
    uint32_t index;
    uint16_t ordinal, offset;
    uint32_t flags : 18, size : 14;
} ParameterInfo;

enum { SIZED = 0x04, PARAMETER_INFO = 0x17 };

static void read_argument_sizes(Function *function, const char *at, const char *end) {
    while (at < end) {
        const Record *record = (const Record *)at;
        const ParameterInfo *parameter = (const ParameterInfo *)(record + 1);
        if (record->format == SIZED && record->attribute == PARAMETER_INFO && parameter->ordinal < MAX_ARGUMENTS)
            function->argument_sizes[parameter->ordinal] = parameter->size;
        at += sizeof *record + (record->format == SIZED ? record->value : 0);
    }
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER();
    TRY(require_context());
    if (memcmp(image, ELFMAG, SELFMAG) != 0)
        return (CUresult)unimplemented("module that is not a cubin");
    const char *file = image, *prefix = ".nv.info.";
    const Elf64_Ehdr *header = image;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(file + header->e_shoff);
    const char *section_names = file + sections[header->e_shstrndx].sh_offset;

    *module = calloc(1, sizeof(Module));
    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        const char *name = section_names + section->sh_name;
        if (strncmp(name, prefix, strlen(prefix)) != 0)
            continue;
        Function *function = malloc(sizeof *function);
        *function = (Function){.next = (*module)->functions, .name = strdup(name + strlen(prefix))};
        function->kernel = find_kernel(function->name);
        read_argument_sizes(function, file + section->sh_offset, file + section->sh_offset + section->sh_size);
        (*module)->functions = function;
    }
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(UNUSED CUmodule module) {
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    for (*function = module->functions; *function; *function = (*function)->next)
        if (strcmp((*function)->name, name) == 0)
            return CUDA_SUCCESS;
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, UNUSED unsigned block_x,
                        UNUSED unsigned block_y, UNUSED unsigned block_z, UNUSED unsigned shared_bytes, CUstream stream,
                        void **arguments, UNUSED void **extra) {
    ENTER();
    TRY(require_context());
    Launch launch = {
        .name = function->name,
        .grid = {grid_x, grid_y, grid_z},
        .arguments = arguments,
        .argument_sizes = function->argument_sizes,
        .stream = stream,
    };
    return (CUresult)start_kernel(function->kernel, launch);
}
