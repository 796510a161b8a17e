recipes: [recipes/mine]
accuracy:
  needle: {lengths: [1000], depths: [50]}
