#include "bands.h"

#include "common/recode.h"

/* Within one plane of one image. */
static int64_t flat_input(const Window *window, int64_t depth, int64_t row, int64_t column) {
    return (depth * window->axes[1].in_size + row) * window->axes[2].in_size + column;
}

/* From the first input to the last. A band keeps the tensor's steps, and leaves gaps unwritten. */
static int64_t band_length(const Window *window, const Box *inputs) {
    const int64_t *count = inputs->count;
    return pixel_count(inputs) ? flat_input(window, count[1] - 1, count[2] - 1, count[3]) : 0;
}

int64_t largest_band(const Window *window) {
    int64_t largest = 0;
    for (int64_t number = 0; number < box_count(window); number++) {
        Box box = box_at(window, number), inputs = inputs_of(window, &box);
        if (box.first[0] > 0)
            break;
        largest = max(largest, box.count[0] * band_length(window, &inputs));
    }
    return largest;
}

static void convert(const BandedInput *in, int64_t first, int64_t dwords, float *to) {
    int64_t per_dword = 4 / type_bytes(in->type);
    Source from = source_at(in->tensor, first * per_dword);
    if (in->partner)
        FOR_EACH_VECTOR(dwords, {
            prefetch_source(from, i + STREAM_AHEAD, 1);
            prefetch_source(from, i + STREAM_AHEAD + in->partner, 1);
            store_partial(to + i, read_pairs(from, i, in->partner, lanes), lanes);
        });
    else if (in->type == TYPE_F32)
        convert_to_floats(from, dwords, to);
    else
        recode_rows(from, (ByteRows){1, dwords * per_dword, 0, 0}, in->shift,
                    (Target){to, in->type, false});
}

InputBand load_band(const BandedInput *in, const Window *window, const Box *box,
                    BandChannels channels, int thread) {
    int64_t plane = in_plane(window), size = channels.pixel_size;
    if (!in->bands.data)
        return (InputBand){.data = (const float *)in->tensor.data + channels.plane * plane * size,
                           .image_step = plane * window->planes};
    Box inputs = inputs_of(window, box);
    int64_t corner = flat_input(window, inputs.first[1], inputs.first[2], inputs.first[3]);
    float *data = own(in->bands, thread);
    InputBand band = {data, box->first[0] * window->planes * plane + corner,
                      band_length(window, &inputs), inputs};
    /* Whole rows follow one another, and so do the whole pixels of a row. */
    bool has_whole_pixels = channels.count == size;
    bool has_whole_rows = has_whole_pixels && inputs.count[3] == window->axes[2].in_size;
    int64_t rows = has_whole_rows ? 1 : inputs.count[2],
            runs = has_whole_pixels ? 1 : inputs.count[3];
    int64_t length = inputs.count[2] * inputs.count[3] * channels.count / max(1, rows * runs);
    for (int64_t image = 0; image < box->count[0] && band.image_step; image++) {
        int64_t start = band.origin + (image * window->planes + channels.plane) * plane;
        for (int64_t line = 0; line < inputs.count[1] * rows; line++) {
            int64_t at = flat_input(window, line / rows, line % rows, 0) * size + channels.first;
            for (int64_t run = 0; run < runs; run++, at += size)
                convert(in, start * size + at, length, data + image * band.image_step * size + at);
        }
    }
    return band;
}

bool pair_up(float *to, const float *first, const float *second, int64_t count) {
    Ints are_special = {0};
    FOR_EACH_VECTOR(count, {
        Bits upper = second ? (Bits)load_partial(second + i, lanes) : (Bits){0};
        Bits lower = (Bits)load_partial(first + i, lanes) >> 16;
        are_special |= (lower & 0x7F80) == 0x7F80;
        store_partial(to + i, (Vec)(lower | upper), lanes);
    });
    return !any_nan((Vec)are_special);
}

bool pair_pixels(const InputBand *band, const Window *window, BandChannels channels,
                 int64_t distance) {
    const int64_t *count = band->inputs.count, size = channels.pixel_size;
    bool are_finite = true;
    for (int64_t image = 0; image < count[0] && band->image_step; image++) {
        for (int64_t line = 0; line < count[1] * count[2]; line++) {
            int64_t first =
                image * band->image_step + flat_input(window, line / count[2], line % count[2], 0);
            float *pixel = (float *)band->data + first * size + channels.first;
            for (int64_t left = count[3]; left > 0; left--, pixel += size)
                are_finite &= pair_up(
                    pixel, pixel, left > distance ? pixel + distance * size : NULL, channels.count);
        }
    }
    return are_finite;
}
