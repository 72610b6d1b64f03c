// Asks one llama.cpp build for a text's embedding or scores, pooled as the file says.
//
//   vector_judge MODEL   int32 ids on stdin -> float32 on stdout: one vector, or without pooling one for each id
#include <cstdio>
#include <iostream>
#include <iterator>
#include <string>

#include "llama.h"

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    llama_backend_init();
    auto loading = llama_model_default_params();
    loading.n_gpu_layers = 0;
    llama_model *model = llama_model_load_from_file(argv[1], loading);
    if (!model) return 1;
    std::string input(std::istreambuf_iterator<char>(std::cin), {});
    const int count = input.size() / sizeof(llama_token);

    auto params = llama_context_default_params();
    params.embeddings = true;
    params.n_ctx = params.n_batch = params.n_ubatch = std::max(count, 64);
    params.n_threads = params.n_threads_batch = 1;
    // A float32 cache and plain attention keep the runtime's own rounding out of the comparison.
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.type_k = params.type_v = GGML_TYPE_F32;
    llama_context *session = llama_init_from_model(model, params);
    if (!session || llama_decode(session, llama_batch_get_one(reinterpret_cast<llama_token *>(input.data()), count)))
        return 1;

    const auto pooling = llama_pooling_type(session);
    const int width = pooling == LLAMA_POOLING_TYPE_RANK ? llama_model_n_cls_out(model) : llama_model_n_embd_out(model);
    if (pooling != LLAMA_POOLING_TYPE_NONE) fwrite(llama_get_embeddings_seq(session, 0), sizeof(float), width, stdout);
    else for (int i = 0; i < count; i++) fwrite(llama_get_embeddings_ith(session, i), sizeof(float), width, stdout);
    return 0;
}
