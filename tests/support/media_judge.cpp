// Asks one build's libmtmd what it makes of a projector. Compiled against each build's own headers.
//
//   media_judge image MODEL PROJECTOR HEIGHT WIDTH    uint8 [height, width, 3] on stdin -> the embeddings
//   media_judge audio MODEL PROJECTOR 0 0             float32 samples on stdin          -> the embeddings
//   media_judge logits MODEL PROJECTOR HEIGHT WIDTH   the image, then int32 ids         -> the ids' logits
//
// The answer on stdout is an int32 that says how long a row is, and then the rows in float32.
#include <cstdio>
#include <cstring>
#include <iostream>
#include <iterator>
#include <string>

#include "llama.h"
#include "mtmd-helper.h"
#include "mtmd.h"

static const int CONTEXT = 1024;

// Only newer builds want to be told the length of a text.
template <class Text>
static auto set_length(Text &text, int) -> decltype(void(text.text_len)) { text.text_len = strlen(text.text); }
template <class Text>
static void set_length(Text &, long) {}

static mtmd_context *load_projector(const char *path, const llama_model *model) {
    auto params = mtmd_context_params_default();
    params.use_gpu = params.warmup = false;
    params.n_threads = 1;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    return mtmd_init_from_file(path, model, params);
}

// The prompt that is one image or sound: its chunks, between the markers that libmtmd chooses.
static mtmd_input_chunks *prompt_of(mtmd_context *projector, const mtmd_bitmap *media) {
    mtmd_input_text text{};
    text.text = mtmd_default_marker();
    text.parse_special = true;
    set_length(text, 0);
    mtmd_input_chunks *prompt = mtmd_input_chunks_init();
    return mtmd_tokenize(projector, prompt, &text, &media, 1) ? nullptr : prompt;
}

static int embeddings(const llama_model *model, mtmd_context *projector, const mtmd_input_chunks *prompt) {
    const int32_t width = llama_model_n_embd_inp(model);
    fwrite(&width, sizeof width, 1, stdout);
    for (size_t i = 0; i < mtmd_input_chunks_size(prompt); i++) {
        const mtmd_input_chunk *chunk = mtmd_input_chunks_get(prompt, i);
        if (mtmd_input_chunk_get_type(chunk) == MTMD_INPUT_CHUNK_TYPE_TEXT) continue;
        if (mtmd_encode_chunk(projector, chunk)) return 1;
        fwrite(mtmd_get_output_embd(projector), sizeof(float) * width, mtmd_input_chunk_get_n_tokens(chunk), stdout);
    }
    return 0;
}

static int logits(llama_model *model, mtmd_context *projector, const mtmd_input_chunks *prompt, std::string input) {
    const auto *ids = reinterpret_cast<const llama_token *>(input.data());
    const int count = input.size() / sizeof(llama_token);

    auto params = llama_context_default_params();
    params.n_ctx = params.n_batch = params.n_ubatch = CONTEXT;
    params.n_threads = params.n_threads_batch = 1;
    // A float32 cache and plain attention keep the runtime's own rounding out of the comparison.
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.type_k = params.type_v = GGML_TYPE_F32;
    llama_context *session = llama_init_from_model(model, params);
    llama_pos start = 0;
    if (!session || mtmd_helper_eval_chunks(projector, session, prompt, 0, 0, CONTEXT, false, &start)) return 1;

    llama_batch batch = llama_batch_init(count, 0, 1);
    batch.n_tokens = count;
    for (int i = 0; i < count; i++) {
        batch.token[i] = ids[i];
        batch.pos[i] = start + i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = true;
    }
    if (llama_decode(session, batch)) return 1;
    const int32_t width = llama_vocab_n_tokens(llama_model_get_vocab(model));
    fwrite(&width, sizeof width, 1, stdout);
    for (int i = 0; i < count; i++) fwrite(llama_get_logits_ith(session, i), sizeof(float), width, stdout);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 6) return 2;
    const std::string question = argv[1], input(std::istreambuf_iterator<char>(std::cin), {});
    const int height = std::stoi(argv[4]), width = std::stoi(argv[5]);
    llama_backend_init();
    auto params = llama_model_default_params();
    params.n_gpu_layers = 0;
    llama_model *model = llama_model_load_from_file(argv[2], params);
    mtmd_context *projector = model ? load_projector(argv[3], model) : nullptr;
    if (!projector) return 1;

    const void *data = input.data();
    const mtmd_bitmap *media = question == "audio"
        ? mtmd_bitmap_init_from_audio(input.size() / sizeof(float), static_cast<const float *>(data))
        : mtmd_bitmap_init(width, height, static_cast<const unsigned char *>(data));
    const mtmd_input_chunks *prompt = prompt_of(projector, media);
    if (!prompt) return 1;
    if (question == "logits") return logits(model, projector, prompt, input.substr(height * width * 3));
    return embeddings(model, projector, prompt);
}
