format_version: 1
family: mlstm_lm
task: language model
description: >-
  The 4096-unit byte model of Radford, Jozefowicz and Sutskever (2017), whose unit 2388 follows the sentiment
  of a review. Use it with explain, generate and embed, or as init_from for mlstm_transfer.
license: MIT
data_credit: Trained by OpenAI on about 82 million Amazon product reviews (McAuley et al., 2015).
arguments:
  unit: 2388
  polarity: 1
scores:
- {data: Amazon reviews (published), bits_per_byte: 1.12}
notes:
- We have not tried this download, and have not reproduced the score. The converter is tested on files of the same layout.
- The sizes follow from the arrays' shapes and leave out their headers. The checksums are the repository's own blob ids.
files:
  0.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/0.npy
    git_blob: 64046c2bfcc46b04001ecc72c523fa06ea49da26
    size: 65536
  1.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/1.npy
    git_blob: 48a9ce0d01b7f8394345f3587559ce8ce7e47841
    size: 4194304
  2.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/2.npy
    git_blob: 9a78f2c8f5447d0eb2c93d6f8f2632483441a072
    size: 67108864
  3.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/3.npy
    git_blob: 8dc8daffdd0317fe2062ce7730608f2d1ace7737
    size: 67108864
  4.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/4.npy
    git_blob: 90ff06565ee66227c075ea724d010a0dd87b76d9
    size: 67108864
  5.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/5.npy
    git_blob: 181109eb9fbea7529d9ccbbade234365f40914ee
    size: 67108864
  6.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/6.npy
    git_blob: 875fadb36c969edabffd35df7702c80de2fb895e
    size: 1048576
  7.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/7.npy
    git_blob: 5f946abd4eb767a0c04941eb90f8bee718ccceef
    size: 67108864
  8.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/8.npy
    git_blob: 3fd585ae5e53cae155ea8b760950db24ab13424b
    size: 65536
  9.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/9.npy
    git_blob: 45d5ce521c7b10f3e6ccc702f902846e3e1d4216
    size: 65536
  10.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/10.npy
    git_blob: 068c953b192b871251d2b67f4c3c4cf76700dbf1
    size: 65536
  11.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/11.npy
    git_blob: 4266d2a2ffde97cc74cb54707f5b6fc74b924cea
    size: 16384
  12.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/12.npy
    git_blob: 6116d17dec7f722b55248e632c25be47cf13b6a4
    size: 16384
  13.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/13.npy
    git_blob: 21a442e141da569d96d1739aa9fe3277544255ef
    size: 4194304
  14.npy:
    url: https://raw.githubusercontent.com/openai/generating-reviews-discovering-sentiment/0032e4b87903713ad4242599f5dda2eb7b8c40fd/model/14.npy
    git_blob: 0f452d14e0ac21f47c4c68de3b4427dee9b5ce6a
    size: 1024
